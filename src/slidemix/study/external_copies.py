"""Keeping copies of the external patients' files out of training, under whatever names they go."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from slidemix.bags.clusters import Exclusion
from slidemix.bags.repeats import find_repeats
from slidemix.cohort.cases import first_of_linked, make_cases
from slidemix.cohort.selection import COPY_OF_EXTERNAL
from slidemix.core.errors import SlidemixError, some
from slidemix.progress import say
from slidemix.study.cohort import Cohort, MainInput, read_features
from slidemix.study.config import StudyConfig
from slidemix.study.external import in_the_external_cohort
from slidemix.study.extras import clinical_columns
from slidemix.study.plan import Plan
from slidemix.study.sources import read_source


def read_external(
    main: MainInput, config: StudyConfig, slides: Mapping[str, Path], exclusion: Exclusion | None
) -> MainInput | None:
    """Return the external patients' files, if any are set apart, having refused features unlike those of `main`."""
    if not (external := main.plan.external):
        return None
    with in_the_external_cohort():
        theirs = read_features(external.plan, config, slides, strict=False, fitted_on=False, exclusion=exclusion)
        if conflicts := "; ".join(theirs.features.conflicts(main.features)):
            raise SlidemixError(f"Its features were not made like the others ({conflicts}). Make them all alike.")
    return theirs


def as_cohort(theirs: MainInput, config: StudyConfig) -> Cohort:
    """Return the external patients' cases, by which a model or an atlas that has met them can be told."""
    files = {name: inspected.file for name, inspected in theirs.files.items()}
    return Cohort(make_cases(theirs.plan.entries, config.table), files, [])


def without_external_copies(main: MainInput, theirs: MainInput | None, config: StudyConfig) -> MainInput:
    """Return the input without the patients who share content with an external one, directly or through others."""
    if not (theirs and (external := (plan := main.plan).external)):
        return main
    with in_the_external_cohort():
        links = list(_links_by_sources(plan, theirs.plan))
    patients = {entry.input.id: entry.patient for entry in [*plan.entries, *theirs.plan.entries]}
    files = {**main.files, **theirs.files}
    links += find_repeats([files[name] for name in patients], patients).links
    groups = first_of_linked(sorted({*patients.values(), *(name for link in links for name in link)}), links)
    set_apart = {groups[entry.patient] for entry in theirs.plan.entries}
    if not (copies := [entry for entry in plan.entries if groups[entry.patient] in set_apart]):
        return main
    say(f"Not trained on, for sharing content with external patients: {some(sorted({e.patient for e in copies}))}.")
    if not (kept := [entry for entry in plan.entries if groups[entry.patient] not in set_apart]):
        raise SlidemixError("Every patient shares content with an external one. Change --external.")
    extras = replace(plan.extras, clinical=clinical_columns([c.name for c in plan.extras.clinical], kept, config))
    statuses = [entry.status(COPY_OF_EXTERNAL + external.condition) for entry in copies] + plan.statuses
    plan = replace(plan, entries=kept, statuses=statuses, extras=extras)
    return replace(main, plan=plan, files={entry.input.id: files[entry.input.id] for entry in kept})


def _links_by_sources(ours: Plan, theirs: Plan) -> Iterator[tuple[str, str]]:
    """Yield the pairs of patients who share the content of a further source's feature files."""
    by_name = {source.name: source for source in ours.extras.sources}
    for source in (source for source in theirs.extras.sources if source.found.kind == "features"):
        other = by_name[source.name]
        inputs = list({input.id: input for input in [*other.found.inputs, *source.found.inputs]}.values())
        both = replace(other, found=replace(other.found, inputs=inputs), owners={**other.owners, **source.owners})
        yield from read_source(both, strict=False, fitted_on=False).links
