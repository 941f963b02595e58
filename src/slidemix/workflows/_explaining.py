"""Explaining cases with the right models, and saving what was found."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import torch

from slidemix.errors import InputError, SlidemixError
from slidemix.evidence.explanation import INSTANCES, SUMMARY, Explanation, Summary, tabulate
from slidemix.evidence.scores import Scores, score_instances
from slidemix.features.bags import Bag, BagCache, bag_name
from slidemix.features.inspection import inspect
from slidemix.files import read_json, stamp, write_csv, write_json
from slidemix.hardware import Hardware
from slidemix.progress import counted
from slidemix.reporting.case_pictures import draw_case
from slidemix.runs.panel import decide
from slidemix.runs.run import Run
from slidemix.sources import Source, find_sources
from slidemix.text import file_name
from slidemix.training.inference import forward_all
from slidemix.workflows._settings import Settings


@dataclass(frozen=True)
class Subject:
    id: str
    bag: Bag
    row: int | None = None  # in the run's cohort
    pictures: Mapping[str, Path] = field(default_factory=dict)  # slides or cell folders, by file id


def cohort_subjects(run: Run, rows: Sequence[int] | None = None) -> list[Subject]:
    rows = range(len(run.record.cases)) if rows is None else rows
    return [Subject(run.record.cases[row].id, run.bag(row), row) for row in rows]


def _voters(run: Run, row: int | None) -> dict[int, list[int]]:
    """The members that speak for a case, by fold: those that tested it, or else that did not train on it."""
    folds = [(i, fold) for i, fold in enumerate(run.record.folds) if row is None or fold.repeat == 0]
    tested = {i: list(range(len(fold.members))) for i, fold in folds if row is None or row in fold.test}
    unseen = (
        {i: [m for m, member in enumerate(fold.members) if row not in fold.train(member)] for i, fold in folds}
        if not tested
        else {}
    )
    return tested or {i: members for i, members in unseen.items() if members}


def explain_all(run: Run, subjects: Sequence[Subject], out: Path, settings: Settings) -> list[Subject]:
    """Returns the subjects that every model trained on, which cannot be explained honestly."""
    hardware, folds = Hardware.choose(settings), run.record.folds
    slides = {source.id: source.path for source in find_sources(settings.slides).sources} if settings.slides else {}
    model = cache(lambda f, m: run.model(folds[f].members[m]).to(hardware.device).requires_grad_(False))
    targets = run.tasks.encode([case.cells for case in run.record.cases])
    trained_on = []
    for subject in counted(subjects, "Explaining", "cases"):
        folder, voters = out / "explanations" / file_name(subject.id), _voters(run, subject.row)
        pictures = {
            part.id: path for part in subject.bag if (path := slides.get(part.id) or subject.pictures.get(part.id))
        }
        mark = stamp(run.record.stamp, bag_name(subject.bag), pictures, settings.slide_mpp)
        if not voters:
            trained_on.append(subject)
            continue
        if _is_current(folder, mark, subject, overwrite=settings.overwrite):
            continue
        _check_unchanged(subject.bag)
        held = BagCache([subject.bag])
        bag = held[0]
        mean, answers = bag.mean(0, dtype=float)[None], []
        scores: list[Scores] = []
        for f, members in voters.items():
            own = [score_instances(model(f, m), bag, run.tasks) for m in members]
            logits = [score.logits for score in own]
            if hardware.dtype != torch.float32:  # scores need float32, but the prediction must be `predict`'s
                logits = [forward_all(model(f, m), held, [0], hardware).logits for m in members]
            answers.append(run.answer(f, logits, mean))
            scores += own
        decided = decide(run.tasks, answers, None if subject.row is None else targets[[subject.row]])
        prediction = decided.replace({np.nan: None}).to_dict("records")[0]
        prefix = run.tasks.prefix(run.tasks.tasks[0])
        for_prediction = f"{prefix}evidence_{prediction.get(prefix + 'predicted')}"
        scenes, instances = tabulate(subject.bag, scores, pictures, settings.slide_mpp)
        summary = Summary(
            id=subject.id,
            stamp=mark,
            bag=bag_name(subject.bag),
            prediction=prediction,
            models=[folds[f].members[m].name for f, members in voters.items() for m in members],
            held_out=subject.row is not None,
            experts={expert.index: expert.weight for expert in scores[0].experts},
            main_evidence=for_prediction if for_prediction in instances else next(iter(scores[0].evidence)),
            scenes=scenes,
        )
        shutil.rmtree(folder, ignore_errors=True)
        write_csv(folder / INSTANCES, instances)
        draw_case(Explanation(summary, instances), folder)
        write_json(folder / SUMMARY, summary.model_dump(mode="json"))  # last: it marks the folder as whole
    return trained_on


def _is_current(folder: Path, mark: str, subject: Subject, *, overwrite: bool) -> bool:
    if not (folder / SUMMARY).exists():
        return False
    earlier = read_json(folder / SUMMARY)
    if not overwrite and (earlier["id"], earlier["bag"]) != (subject.id, bag_name(subject.bag)):
        raise SlidemixError(f"{folder} explains another case of that name. Choose a new --out, or use --overwrite.")
    return bool(earlier["stamp"] == mark)


def _check_unchanged(bag: Bag) -> None:
    for part in bag:
        try:
            if inspect(Source(part.id, part.path, (part.path,))).part.digest != part.digest:
                raise InputError("it has changed since the run was trained")
        except InputError as error:
            raise SlidemixError(f"{part.path}: {error}. Give the case's files to `slidemix explain`.") from error
