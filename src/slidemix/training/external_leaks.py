"""Refusing an atlas or a base that was fitted on patients whom --external sets apart."""

from slidemix.core.errors import SlidemixError, some
from slidemix.runs.record import SEEN
from slidemix.runs.seen import TrainingProvenance
from slidemix.settings.commands import Settings
from slidemix.study.study import FoldedCohort


def refuse_atlas_of_external(cohort: FoldedCohort, settings: Settings) -> None:
    """Refuse an atlas that has met the external patients' files, under whatever names."""
    if not (cohort.external and cohort.exclusion and (atlas := settings.study.exclusion.atlas)):
        return
    remedy = "Run `explore` with a --where that leaves the external patients out, and choose the clusters there."
    if not (atlas / SEEN).exists():
        raise SlidemixError(f"--atlas {atlas} does not say whom it was fitted on. {remedy}")
    if met := _met(cohort, TrainingProvenance.load(atlas / SEEN), by_id=False):
        raise SlidemixError(f"--atlas {atlas} was fitted on patients of --external: {some(met, 3)}. {remedy}")


def refuse_base_of_external(cohort: FoldedCohort, seen: TrainingProvenance, settings: Settings) -> None:
    """Refuse bases that have `seen` external patients."""
    if met := _met(cohort, seen, by_id=not settings.identity.distinct_ids):
        raise SlidemixError(
            f"The base has seen patients of --external: {some(met, 3)}. Train it with the same --external, or leave "
            "out --base. If only the ids are alike, use --distinct-ids."
        )


def _met(cohort: FoldedCohort, seen: TrainingProvenance, *, by_id: bool) -> list[str]:
    if not (external := cohort.external):
        return []
    return sorted({external.cases[row].patient for row in seen.rows_among(external.cases, external.files, by_id=by_id)})
