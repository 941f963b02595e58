"""The cases of a run, of a folder of predictions or of a folder of explanations, explained when they are opened."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from slidemix.errors import SlidemixError
from slidemix.execution.hardware import Hardware
from slidemix.explanations.cases import CaseToExplain, cohort_cases, voters
from slidemix.explanations.explainer import Explainer
from slidemix.explanations.explanation import SUMMARY, Explanation, Layout, current_explanations, tabulate
from slidemix.files import MARKER, read_json
from slidemix.learners.case_bags import case_bag
from slidemix.runs.predicted import PredictedCases
from slidemix.runs.record import About
from slidemix.runs.results import SavedPredictions
from slidemix.runs.run import SavedRun
from slidemix.tasks.targets import Tasks
from slidemix.text import natural_order


@dataclass
class Listed:
    id: str
    prediction: dict[str, Any] = field(default_factory=dict)  # its row of predictions.csv
    inputs: CaseToExplain | None = None
    saved: Path | None = None  # its folder of explanations


class Cases:
    """Addresses hold positions in `listed`, never paths. Nothing here writes to the folder."""

    def __init__(self, folder: Path, hardware: Hardware, pictures: dict[str, Path], slide_mpp: float | None) -> None:
        self.folder, self.pictures, self.slide_mpp = folder, pictures, slide_mpp
        self._results = self._fingerprint()
        self.run, by_id = _read(folder)
        for name, saved in current_explanations(folder).items():
            case = by_id.setdefault(name, Listed(name))
            case.saved, case.prediction = saved, case.prediction or read_json(saved / SUMMARY)["prediction"]
        if not by_id:
            raise SlidemixError(
                f"{folder} has no cases to show. Give a run, or the --out of `slidemix predict` or `explain`; if the "
                "run has been trained again since `explain`, explain again."
            )
        self.listed = sorted(by_id.values(), key=lambda case: (natural_order(case.id), case.id))
        self._explainer = self.run and Explainer(self.run, hardware, pictures, slide_mpp)
        self._one_at_a_time = threading.Lock()
        self._explanation, self.layout = lru_cache(8)(self._explain), lru_cache(32)(self._lay_out)

    def explanation(self, number: int) -> Explanation:
        with self._one_at_a_time:
            return self._explanation(number)

    def refuse_if_replaced(self) -> None:
        if self._fingerprint() != self._results:
            raise SlidemixError(f"The results in {self.folder} have been replaced. Start `slidemix view` again.")

    def _fingerprint(self) -> str | None:
        return read_json(path).get("stamp") if (path := self.folder / MARKER).exists() else None

    def _explain(self, number: int) -> Explanation:
        case = self.listed[number]
        if case.saved:
            return Explanation.load(case.saved)
        if not (self._explainer and case.inputs):
            raise SlidemixError(
                "The run that made these predictions has moved or was trained again, so there is no evidence to "
                "show. Run `slidemix predict` again with the run where it is now."
            )
        return self._explainer.explain(case.inputs)

    def _lay_out(self, number: int) -> Layout:
        case = self.listed[number]
        bag = case.inputs.bag if case.inputs else []
        if case.saved and not any(file.id in self.pictures for file in bag):
            return Explanation.load(case.saved).layout.as_found(bag)
        assert case.inputs
        return Layout(*tabulate(bag, {}, {**case.inputs.pictures, **self.pictures}, self.slide_mpp))


def _read(folder: Path) -> tuple[SavedRun | None, dict[str, Listed]]:
    if (folder / "run.json").exists() or folder.is_file():
        run = SavedRun.load(folder)
        rows = _rows(run)
        shown = [case for case in cohort_cases(run) if case.id in rows or voters(run, case.row)]
        return run, {case.id: Listed(case.id, rows.get(case.id, {}), case) for case in shown}
    if not (folder / "model.json").exists():
        return None, {}
    about, predicted = About.model_validate(read_json(folder / "model.json")), PredictedCases.load(folder)
    rows = _rows(SavedPredictions(folder, Tasks(about.tasks)))
    model = _same_run(predicted.run, about)
    clinical = model.record.spec.clinical if model else []
    cases = [
        CaseToExplain(case.id, case_bag(case, predicted.files, clinical), pictures=predicted.pictures)
        for case in predicted.cases
    ]
    return model, {case.id: Listed(case.id, rows[case.id], case) for case in cases}


def _same_run(path: Path, about: About) -> SavedRun | None:
    try:
        run = SavedRun.load(path)
    except SlidemixError:
        return None
    return run if run.record.fingerprint == about.fingerprint else None


def _rows(results: SavedPredictions) -> Mapping[str, dict[str, Any]]:
    return {row["id"]: row for row in results.predictions.replace({np.nan: None}).to_dict("records")}
