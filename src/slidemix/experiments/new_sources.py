"""A saved run's further sources, for new cases."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from slidemix.cohort.cases import Case
from slidemix.cohort.matching import Entry
from slidemix.cohort.tables import Table
from slidemix.errors import SlidemixError, some, unknown
from slidemix.extraction.cohort import Embedded
from slidemix.features.spec import FeatureSpec
from slidemix.learners.spec import ModelSpec
from slidemix.progress import say
from slidemix.study.config import InputsConfig
from slidemix.study.sources import SourceFiles, SourcePlan, plan_source, read_source


def plan_new_sources(
    spec: ModelSpec, config: InputsConfig, entries: Sequence[Entry], rows: Table | None, patient: str | None, out: Path
) -> dict[str, SourcePlan]:
    paths = config.sources()
    for name in paths.keys() - spec.sources.keys():
        if not spec.sources:
            raise SlidemixError("The run was trained on no further source. Leave out --source.")
        raise SlidemixError(f"--source: {unknown('source in the run named', name, spec.sources)}")
    return {
        name: plan_source(name, path, entries, rows, patient, out, may_be_empty=True) for name, path in paths.items()
    }


def read_new_sources(
    spec: ModelSpec, plans: dict[str, SourcePlan], embed: Callable[[SourcePlan, FeatureSpec], Embedded]
) -> Iterator[SourceFiles]:
    """One for each of the run's sources. Everyone lacks one that was not given."""
    for name, trained in ((name, source.features) for name, source in spec.sources.items()):
        if not (plan := plans.get(name)) or not plan.owners:
            yield SourceFiles(name, trained, statuses=plan.left_over if plan else [])
            continue
        if plan.found.kind != "features":
            embedded = embed(plan, trained)
            plan = plan.embedded(embedded.features, embedded.failures)
        source = read_source(plan, strict=False)
        if conflicts := "; ".join(source.spec.conflicts(trained)):
            raise SlidemixError(f"--source {name} was not made like the run's ({conflicts}). It needs {trained}.")
        yield source


def lacking(cases: Sequence[Case]) -> dict[str, list[str]]:
    """The column of predictions.csv that names the sources which each case went without, for a run that has any."""
    for name in cases[0].sources:
        if without := [case.id for case in cases if not case.sources[name]]:
            remedy = f" Give it with --source {name}=PATH." * (len(without) == len(cases))
            say(f"{len(without)} of {len(cases)} cases are predicted without {name}: {some(without, 3)}.{remedy}")
    names = [";".join(name for name, files in case.sources.items() if not files) for case in cases]
    return {"lacks": names} if cases[0].sources else {}
