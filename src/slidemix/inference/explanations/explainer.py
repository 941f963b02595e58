"""Explaining cases with a run's models, and saving what was found."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from slidemix.bags.bags import read_bag
from slidemix.bags.batch import BagBatch
from slidemix.bags.sampling import bag_samples
from slidemix.core.errors import SlidemixError
from slidemix.core.execution.threads import ahead, one_blas_thread, thread_count
from slidemix.core.files import fingerprint, write_csv, write_json
from slidemix.core.text import file_name, how_many
from slidemix.inference.explanations.cases import CaseToExplain, held_out_members
from slidemix.inference.explanations.contributions import Contributions
from slidemix.inference.explanations.explanation import INSTANCES, SUMMARY, Explanation, ExplanationSummary, tabulate
from slidemix.inference.explanations.pictures import draw_case
from slidemix.inference.predictor import RunPredictor
from slidemix.instances.classifier import TypedCase
from slidemix.instances.names import read_named
from slidemix.io.ledger import remove_written, rewriting
from slidemix.io.status import InputStatus
from slidemix.learners.stack import Stack
from slidemix.learners.tree import plugin_code_in
from slidemix.progress import progress, say
from slidemix.runs.run import SavedRun


@dataclass(frozen=True)
class _ExplainedCase:
    """All that goes into one case's folder."""

    folder: Path
    explanation: Explanation
    contributions: Contributions | None
    types: np.ndarray | None

    def save(self) -> None:
        with rewriting(self.folder, last=SUMMARY) as draft:
            write_csv(draft / INSTANCES, self.explanation.instances)
            draw_case(self.explanation, draft, self.types)
            if self.contributions:
                self.contributions.save(draft)
            write_json(draft / SUMMARY, self.explanation.summary.model_dump(mode="json"))


@dataclass
class Explainer:
    """Finds the evidence behind a predictor's calls."""

    predictor: RunPredictor
    pictures: dict[str, Path] = field(default_factory=dict)  # slides or cell folders that the user pointed at
    slide_mpp: float | None = None

    @property
    def run(self) -> SavedRun:
        """Return the run whose models explain."""
        return self.predictor.run

    def explain(self, case: CaseToExplain, batch: BagBatch | None = None) -> Explanation:
        """Return a case's prediction and the scores of its instances. `batch` is its bag, if that has been read."""
        run, folds, by_fold = self.run, self.run.record.folds, held_out_members(self.run, case.row)
        if not by_fold:
            raise SlidemixError(f"Every model was trained on {case.id!r}, so none can explain it honestly.")
        bag, predictions, explaining = batch or read_bag(case.bag), [], []
        samples = bag_samples(bag)
        for fold, members in by_fold.items():
            learners = [self.predictor.learner(folds[fold].members[position]) for position in members]
            logits = [outputs.logits for outputs in learners[0].predict_together(learners, bag, [[0]] * len(learners))]
            predictions.append(run.fold_prediction(fold, logits, run.detectors[fold].ood_score(samples)))
            explaining += learners
        equal_weights = np.full((len(explaining), run.tasks.outputs), 1 / len(explaining))
        scores = explaining[0].explain_together(explaining, bag, equal_weights)
        targets = None if case.row is None else run.tasks.encode([run.record.cases[case.row].values])
        prediction = run.decide(predictions, targets).replace({np.nan: None}).to_dict("records")[0]
        if case.doubts:
            prediction |= {"unfamiliar": True, "doubts": case.doubts}
        columns = {"attention": scores.attention, **run.tasks.evidence(scores.evidence)}
        columns |= {f"attention_expert_{expert.index}": expert.attention for expert in scores.experts}
        views, instances = tabulate(case.bag, columns, self._pictures(case), self.slide_mpp)
        main_evidence = run.tasks.evidence_behind(run.tasks.calls(prediction)[0])[0]
        summary = ExplanationSummary(
            id=case.id,
            fingerprint=self._fingerprint(case),
            run=run.record.fingerprint,
            bag=case.bag.name,
            tasks=list(run.tasks),
            prediction=prediction,
            models=[folds[f].members[m].name for f, members in by_fold.items() for m in members],
            held_out=case.row is not None,
            experts={expert.index: expert.weight for expert in scores.experts},
            main_evidence=main_evidence.name,
            views=views,
        )
        return Explanation(summary, instances)

    def contributions(self, case: CaseToExplain, summary: ExplanationSummary, batch: BagBatch) -> Contributions | None:
        """Return each input's part in the prediction that `explain` summarised, if the case has several inputs."""
        if not case.bag.has_further_inputs:
            return None
        members = {member.name: member for fold in self.run.record.folds for member in fold.members}
        learners = [self.predictor.learner(members[name]) for name in summary.models]
        stacks = [learner for learner in learners if isinstance(learner, Stack)]
        return Contributions.of(stacks, case.bag, batch, summary, self.slide_mpp)

    @one_blas_thread()
    def write(self, cases: Sequence[CaseToExplain], out: Path, *, overwrite: bool = False) -> None:
        """Write `out/explanations/<id>` for each case that some model did not train on.

        One that is there already is kept, unless `overwrite` is given.
        """
        folders = {
            case.id: out / "explanations" / file_name(case.id) for case in cases if held_out_members(self.run, case.row)
        }
        waiting = [
            case for case in cases if case.id in folders and (overwrite or not self._is_current(case, folders[case.id]))
        ]

        def compute(case: CaseToExplain) -> _ExplainedCase:
            explanation = self.explain(case, batch := read_bag(case.bag))
            contributions = self.contributions(case, explanation.summary, batch)
            return _ExplainedCase(folders[case.id], explanation, contributions, self._types(case))

        # The models work on one case at a time, while the cases before it are drawn side by side.
        with progress("Explaining", len(waiting), "cases") as advance:
            for _ in ahead(_ExplainedCase.save, map(compute, waiting), thread_count()):
                advance(1)

    def carry_over(self, cases: Sequence[CaseToExplain], earlier_run: str) -> None:
        """Keep the run's own explanations from under its earlier aims, but for those that show another call."""
        run = self.run
        rows = {row["id"]: row for row in run.predictions.replace({np.nan: None}).to_dict("records")}
        for case in cases:
            if not ((folder := run.path / "explanations" / file_name(case.id)) / SUMMARY).exists():
                continue
            summary = ExplanationSummary.load(folder)
            row = {str(name): value for name, value in rows.get(case.id, {}).items() if name not in ("id", "fold")}
            before, now = (
                [call.value for call in run.tasks.calls(each) if call.probabilities]
                for each in (summary.prediction, row)
            )
            if before == now and summary.fingerprint == self._fingerprint(case, earlier_run):
                changes = {"fingerprint": self._fingerprint(case), "run": run.record.fingerprint}
                kept = summary.model_copy(update=changes | {"tasks": list(run.tasks), "prediction": row})
                write_json(folder / SUMMARY, kept.model_dump(mode="json"))
            else:
                remove_written(folder)

    def noting_unexplained(self, cases: Sequence[CaseToExplain], statuses: list[InputStatus]) -> list[InputStatus]:
        """Return the statuses, with the files that every model trained on marked as skipped."""
        if left := {file.id for case in cases if not held_out_members(self.run, case.row) for file in case.bag.files}:
            say(
                f"{how_many(len(left), 'file', 'is', 'are')} not explained, because only a model that did not train on "
                "a case can explain it, and there is none."
            )
        return [
            replace(status, status="skipped", reason="every model trained on it") if status.id in left else status
            for status in statuses
        ]

    def _types(self, case: CaseToExplain) -> np.ndarray | None:
        """Return the name of each instance's type, if the run has classifiers that never saw the case."""
        folds = [i for i in held_out_members(self.run, case.row) if case.row not in self.run.record.folds[i].pool]
        if not (self.run.record.instance_types and folds):
            return None
        typed = TypedCase.of([self.run.type_classifiers[i] for i in folds], read_named(case.bag)[1])
        return np.array(self.run.record.instance_types)[typed.predicted]

    def _pictures(self, case: CaseToExplain) -> dict[str, Path]:
        return {
            file.id: path
            for file in case.bag.files
            if (path := self.pictures.get(file.id) or case.pictures.get(file.id))
        }

    @cached_property
    def _plugins(self) -> list[str]:
        return plugin_code_in(self.run.record.spec)

    def _fingerprint(self, case: CaseToExplain, run: str | None = None) -> str:
        run = run or self.run.record.fingerprint
        doubts = [case.doubts] if case.doubts else []
        return fingerprint(run, case.bag.name, self._pictures(case), self.slide_mpp, *self._plugins, *doubts)

    def _is_current(self, case: CaseToExplain, folder: Path) -> bool:
        if not (folder / SUMMARY).exists():
            return False
        earlier = ExplanationSummary.load(folder)
        is_ours = earlier.run in (None, self.run.record.fingerprint)
        if is_ours and (earlier.id, earlier.bag) != (case.id, case.bag.name):
            raise SlidemixError(f"{folder} explains another case of that name. Choose a new --out, or use --overwrite.")
        if earlier.fingerprint != self._fingerprint(case):
            return False
        # Images that have come back since then can now be drawn.
        files, pictures = {file.id: file for file in case.bag.files}, self._pictures(case)
        lacking = [view for view in earlier.views if view.fault]
        found = (view.as_found(files.get(view.id), pictures.get(view.id)) for view in lacking)
        return not any(view.slide or view.cells for view in found)
