"""One case's explanation: instances.csv, and what is needed to draw it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from pydantic import BaseModel

from slidemix.evidence.scenes import Scene, locate
from slidemix.evidence.scores import Scores
from slidemix.features.bags import Bag
from slidemix.features.reading import read_header
from slidemix.files import read_json

SUMMARY, INSTANCES = "explanation.json", "instances.csv"


class Summary(BaseModel):
    id: str
    stamp: str
    bag: str
    prediction: dict[str, Any]  # its row of predictions.csv
    models: list[str]  # the first is the one whose experts are shown
    held_out: bool  # whether it is a cohort case, explained by models that did not train on it
    experts: dict[int, float]  # the chosen experts' weights
    main_evidence: str  # the column that speaks for the prediction
    scenes: list[Scene]


@dataclass(frozen=True)
class Layer:
    """A column of instances.csv as it is shown, with the values at the ends of its colour scale."""

    column: str
    title: str
    values: np.ndarray
    low: float
    high: float

    @property
    def signed(self) -> bool:
        return self.low < 0


@dataclass(frozen=True)
class Explanation:
    summary: Summary
    instances: pd.DataFrame

    @classmethod
    def load(cls, folder: Path) -> "Explanation":
        instances = pd.read_csv(
            folder / INSTANCES, dtype={"source": str}, keep_default_na=False, na_values={"x": "", "y": ""}
        )
        return cls(Summary.model_validate(read_json(folder / SUMMARY)), instances)

    def layers(self) -> list[Layer]:
        """Scales have a least reach, so that a flat map stays flat instead of being stretched to full colour."""
        titles = {"attention": "Attention"}
        titles |= {f"attention_expert_{i}": f"Expert {i} (weight {w:.2f})" for i, w in self.summary.experts.items()}
        relative = self.instances[list(titles)] * len(self.instances)  # 1 is an even share
        high = max(3.0, float(np.quantile(relative, 0.99)))
        layers = [Layer(column, title, relative[column].to_numpy(), 0, high) for column, title in titles.items()]
        for column in self.instances.columns[3:].difference(list(titles), sort=False):
            values = self.instances[column].to_numpy()
            reach = max(0.5 / len(values), float(np.quantile(np.abs(values), 0.99)))
            target, _, name = column.partition("evidence_")
            layers.append(Layer(column, f"Evidence for {target.replace(':', ' ')}{name}", values, -reach, reach))
        return layers

    def top(self, column: str, count: int) -> list[int]:
        return self.instances[column].nlargest(count).index.tolist()

    def picture(self, row: int) -> Image.Image | None:
        scene = next(scene for scene in self.summary.scenes if scene.start <= row < scene.stop)
        return scene.picture(*self.instances.loc[row, ["source", "x", "y"]])


def tabulate(
    bag: Bag, scores: Sequence[Scores], pictures: Mapping[str, Path], slide_mpp: float | None
) -> tuple[list[Scene], pd.DataFrame]:
    """The models' mean scores, and the first model's experts, back in the order of the input files."""
    columns = {"attention": np.mean([own.attention for own in scores], axis=0)}
    columns |= {name: np.mean([own.evidence[name] for own in scores], axis=0) for name in scores[0].evidence}
    columns |= {f"attention_expert_{expert.index}": expert.attention for expert in scores[0].experts}
    scenes: list[Scene] = []
    tables = []
    for part in bag:
        header = read_header(part.path)
        scene, coords = locate(part, header, scenes[-1].stop if scenes else 0, pictures.get(part.id), slide_mpp)
        rows = part.rows(header)
        x, y = (np.nan, np.nan) if coords is None else coords[rows].T
        source = [f"{part.id}/{header.names[row]}" for row in rows] if header.names else part.id
        own = {name: values[scene.start : scene.stop] for name, values in columns.items()}
        tables.append(pd.DataFrame({"source": source, "x": x, "y": y} | own, index=rows).sort_index())
        scenes.append(scene)
    return scenes, pd.concat(tables, ignore_index=True)
