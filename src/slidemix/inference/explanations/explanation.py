"""One case's explanation: instances.csv, and what is needed to draw it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import floor, log10
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

from slidemix.bags.bags import Bag, read_bag
from slidemix.bags.clusters import Clusters
from slidemix.core.errors import InputError
from slidemix.core.files import read_json, read_marker
from slidemix.inference.explanations.slide_view import SlideView, locate
from slidemix.io.features.reading import read_header
from slidemix.io.ledger import holds_run, remove_written
from slidemix.runs.migrations.results import migrate_explanation
from slidemix.tasks.calls import Call
from slidemix.tasks.targets import AnyTask, EvidenceColumn, Tasks

SUMMARY, INSTANCES = "explanation.json", "instances.csv"


class ExplanationSummary(BaseModel):
    """The content of explanation.json: all of a case's explanation but its instances' scores."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    id: str
    fingerprint: str = Field(alias="stamp")
    run: str | None = None  # the fingerprint of the run whose models made it
    bag: str
    tasks: list[AnyTask]
    prediction: dict[str, Any]  # its row of predictions.csv
    models: list[str]  # the first is the one whose experts are shown
    held_out: bool  # whether it is a cohort case, explained by models that did not train on it
    experts: dict[int, float]  # the chosen experts' weights
    main_evidence: str  # the column that speaks for the prediction
    views: list[SlideView] = Field(alias="scenes")

    @classmethod
    def load(cls, folder: Path) -> "ExplanationSummary":
        """Return the summary in a case's folder."""
        return cls.model_validate(migrate_explanation(read_json(folder / SUMMARY), folder.parent.parent))

    @property
    def calls(self) -> list[Call]:
        """Return what the models say of each label, without the chances of survival."""
        return Tasks(self.tasks).calls(self.prediction)

    @property
    def main_subject(self) -> str:
        """Return what the `main_evidence` is evidence for."""
        return next(c.subject for c in Tasks(self.tasks).evidence_columns if c.name == self.main_evidence)


@dataclass(frozen=True)
class Layer:
    """A column of instances.csv as it is shown, with the values at the ends of its colour scale."""

    column: str
    title: str
    values: np.ndarray
    low: float
    high: float
    evidence: EvidenceColumn | None = None  # what it is evidence for, unless it is attention

    @property
    def signed(self) -> bool:
        """Tell whether the layer is evidence, which can be for or against, and not attention."""
        return self.evidence is not None

    @property
    def unit(self) -> str:
        """Return what its values count."""
        return self.evidence.unit if self.evidence else "times an even share"

    def caption(self, row: int) -> str:
        """Return an instance's score as text. Evidence is shared among the instances, so more need more decimals."""
        if not self.signed:
            return f"{self.values[row]:.1f}×"
        return f"{self.values[row]:+.{max(1, 2 - floor(log10(self.high)))}f}"


@dataclass(frozen=True)
class Layout:
    """Where a case's instances lie, which needs no model."""

    views: list[SlideView]
    instances: pd.DataFrame  # with `source`, `x` and `y`

    def as_found(self, bag: Bag, pictures: Mapping[str, Path] | None = None) -> "Layout":
        """Return a saved layout, on the files as they are now."""
        files = {file.id: file for file in bag.files}
        views = [view.as_found(files.get(view.id), (pictures or {}).get(view.id)) for view in self.views]
        return Layout(views, self.instances.iloc[:, :3])

    def notices(self, rows: Sequence[int]) -> list[str]:
        """Return why any slide or folder, or any cell in these rows, has no pictures."""
        names = self.instances["source"].tolist()
        return [
            notice
            for view in self.views
            for notice in view.notices(names[row] for row in rows if view.start <= row < view.stop)
        ]

    def clusters(self, clusters: Clusters) -> np.ndarray:
        """Return each instance's cluster, counted from 0."""
        for view in self.views:
            clusters.refuse_other(read_header(view.features).spec)
        return np.concatenate([clusters.assign(view.vectors()) for view in self.views])

    def view_of(self, row: int) -> SlideView:
        """Return the slide or the folder of cells that an instance belongs to."""
        return next(view for view in self.views if view.start <= row < view.stop)

    def coords(self, view: SlideView) -> np.ndarray:
        """Return the x and y of one slide's instances."""
        return self.instances[["x", "y"]].to_numpy()[view.start : view.stop]

    def pictures(self, rows: Collection[int], *, in_field: bool = False) -> dict[int, Image.Image]:
        """Return, by row, those tiles or cells whose images are at hand. A smear's cells can be shown `in_field`."""
        sources, xs, ys = (self.instances[column] for column in ("source", "x", "y"))
        found: dict[int, Image.Image] = {}
        for view in self.views:
            of_view = [row for row in rows if view.start <= row < view.stop]
            pictures = view.pictures([(sources[row], xs[row], ys[row]) for row in of_view], in_field=in_field)
            found |= {row: picture for row, picture in zip(of_view, pictures, strict=True) if picture}
        return found


@dataclass(frozen=True)
class Explanation:
    """A case's prediction, with the attention and the evidence of each of its instances."""

    summary: ExplanationSummary
    instances: pd.DataFrame

    @classmethod
    def load(cls, folder: Path) -> "Explanation":
        """Return the explanation that is saved in a case's folder."""
        instances = pd.read_csv(
            folder / INSTANCES, dtype={"source": str}, keep_default_na=False, na_values={"x": "", "y": ""}
        )
        return cls(ExplanationSummary.load(folder), instances)

    def layers(self) -> list[Layer]:
        """Return the attention maps and then the evidence maps, each with its colour scale.

        A scale has a least reach, so that a flat map stays flat instead of being stretched to full colour.
        """
        titles = {"attention": "Attention"}
        titles |= {f"attention_expert_{i}": f"Expert {i} (weight {w:.2f})" for i, w in self.summary.experts.items()}
        relative = self.instances[list(titles)] * len(self.instances)  # 1 is an even share
        high = max(3.0, float(np.quantile(relative, 0.99)))
        layers = [Layer(column, title, relative[column].to_numpy(), 0, high) for column, title in titles.items()]
        for column in Tasks(self.summary.tasks).evidence_columns:
            values = self.instances[column.name].to_numpy()
            reach = max(0.5 / len(values), float(np.quantile(np.abs(values), 0.99)))
            layers.append(Layer(column.name, column.title({}), values, -reach, reach, column))
        return layers

    def top(self, column: str, count: int) -> list[int]:
        """Return the rows of the instances that score highest in a column."""
        return self.instances[column].nlargest(count).index.tolist()

    @property
    def layout(self) -> Layout:
        """Return where the instances lie."""
        return Layout(self.summary.views, self.instances)


def current_explanations(folder: Path) -> dict[str, Path]:
    """Return the folders, by case id, of those explanations that come from their run as it now is."""
    marker = read_marker(folder)
    run = Path(marker.get("run", folder))
    current = read_json(run / "run.json")["stamp"] if holds_run(run) else marker.get("stamp")
    return {summary.id: path for path, summary in _summaries(folder) if not current or summary.run in (None, current)}


def _summaries(folder: Path) -> Iterator[tuple[Path, ExplanationSummary]]:
    for path in folder.glob(f"explanations/[!.]*/{SUMMARY}"):
        yield path.parent, ExplanationSummary.load(path.parent)


def remove_outlived(folder: Path, input: Path, kept: Collection[str], unlisted: Collection[str]) -> None:
    """Remove the explanations that were made from files in `input`, but for those of the cases `kept`.

    Those of the files `unlisted` stay too. These are still there, and only have no row in this command's table.
    """
    for path, summary in _summaries(folder):
        if summary.id in kept or all(view.id in unlisted for view in summary.views):
            continue
        origins = [origin for view in summary.views for origin in (view.features, view.slide, view.cells) if origin]
        if any(origin.is_relative_to(input) for origin in origins):
            remove_written(path)


def tabulate(
    bag: Bag, columns: Mapping[str, np.ndarray], pictures: Mapping[str, Path], slide_mpp: float | None
) -> tuple[list[SlideView], pd.DataFrame]:
    """Return a view of each of the bag's files, and the instances' scores in the order of those files' rows."""
    views: list[SlideView] = []
    tables = []
    for file in bag.files:
        header = read_header(file.path)
        if header.instances != file.instances:
            raise InputError(f"{file.path} has changed since it was used")
        if header.origin and file.origin_digest not in (None, header.origin.digest):
            read_bag(Bag([file]))  # made again from other images, which is refused unless they gave the same features
        view, coords = locate(file, header, views[-1].stop if views else 0, pictures.get(file.id), slide_mpp)
        rows = file.rows(header)
        x, y = (np.nan, np.nan) if coords is None else coords[rows].T
        names = [f"{file.id}/{header.names[row]}" for row in rows] if header.names else file.id
        scores = {name: values[view.start : view.stop] for name, values in columns.items()}
        tables.append(pd.DataFrame({"source": names, "x": x, "y": y} | scores, index=rows).sort_index())
        views.append(view)
    return views, pd.concat(tables, ignore_index=True)
