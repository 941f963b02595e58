"""A saved run's further sources, for new cases."""

from collections.abc import Sequence
from itertools import compress
from math import isnan
from pathlib import Path

from slidemix.cohort.cases import Case
from slidemix.cohort.clinical import CLINICAL, ClinicalColumn
from slidemix.cohort.matching import Entry
from slidemix.core.errors import SlidemixError, some, unknown
from slidemix.core.text import how_many
from slidemix.extraction.config import EmbeddingConfig
from slidemix.inference.predictor import RunPredictor
from slidemix.io.output import Folder
from slidemix.io.tables.table import Table
from slidemix.learners.spec import ModelSpec
from slidemix.progress import say
from slidemix.study.config import InputsConfig
from slidemix.study.sources import SourceFiles, SourcePlan, plan_source, read_source


def plan_new_sources(
    spec: ModelSpec,
    config: InputsConfig,
    entries: Sequence[Entry],
    rows: Table | None,
    patient: str | None,
    out: Path | None,
) -> list[SourcePlan]:
    """Return a plan for each --source, having refused any that the run was not trained on."""
    paths = config.sources()
    for name in paths.keys() - spec.sources.keys():
        if not spec.sources:
            raise SlidemixError("The run was trained on no further source. Leave out --source.")
        raise SlidemixError(f"--source: {unknown('source in the run named', name, spec.sources)}")
    return [plan_source(name, path, entries, rows, patient, out, may_be_empty=True) for name, path in paths.items()]


def read_new_sources(
    predictor: RunPredictor,
    plans: Sequence[SourcePlan],
    config: EmbeddingConfig,
    features: Path,
    folder: Folder | None,
    *,
    adding: bool = False,
    fitted_on: bool = False,
) -> list[SourceFiles]:
    """Return the files of each of the run's sources, with images embedded beside the folder `features`.

    Every case lacks a source that was not given.
    """
    by_name, sources = {plan.name: plan for plan in plans}, []
    for name, spec in predictor.run.record.spec.sources.items():
        plan, trained = by_name.get(name), spec.features
        if not (plan and plan.owners):
            sources.append(SourceFiles(name, trained, statuses=plan.left_over if plan else []))
            continue
        if plan.found.kind != "features":
            embedded = predictor.embed(
                plan.found, trained, {}, config, plan.folder_beside(features), folder, adding=adding
            )
            plan = plan.embedded(embedded.features, embedded.failures)
        source = read_source(plan, strict=False, fitted_on=fitted_on)
        if conflicts := "; ".join(source.spec.conflicts(trained)):
            raise SlidemixError(f"--source {name} was not made like the run's ({conflicts}). It needs {trained}.")
        sources.append(source)
    return sources


def doubts_about_gaps(spec: ModelSpec, case: Case) -> list[str]:
    """Return one doubt that names the sources which the case lacks and hardly any training case did, if any."""
    gaps = ", ".join(name for name, source in spec.sources.items() if source.seldom_lacking and not case.sources[name])
    return [f"it lacks {gaps}, which nearly every training case had, so its result is not calibrated"] if gaps else []


def lacking(cases: Sequence[Case], clinical: Sequence[ClinicalColumn]) -> dict[str, list[str]]:
    """Return the column `lacks` of predictions.csv, which names the inputs that each case went without.

    A run of one input has no such column.
    """
    lacks = {name: [not case.sources[name] for case in cases] for name in cases[0].sources}
    if clinical:
        lacks[CLINICAL] = [all(isnan(column.encode(case.values[column.name])) for column in clinical) for case in cases]
    for name, flags in lacks.items():
        if without := [case.id for case in compress(cases, flags)]:
            what = "any clinical value" if name == CLINICAL else name
            remedy = f" Give it with --source {name}=PATH." if all(flags) and name != CLINICAL else ""
            say(
                f"{len(without)} of {how_many(len(cases), 'case')} {'is' if len(without) == 1 else 'are'} predicted "
                f"without {what}: {some(without, 3)}.{remedy}"
            )
    return {"lacks": [";".join(compress(lacks, row)) for row in zip(*lacks.values(), strict=True)]} if lacks else {}
