from dataclasses import replace
from pathlib import Path
from typing import Any

from slidemix.cohort.cases import make_cases
from slidemix.cohort.tables import TableLike
from slidemix.errors import SlidemixError
from slidemix.runs.folder import claim
from slidemix.runs.run import Run
from slidemix.slides.tiling import Tiling
from slidemix.workflows._embedding import embed_all
from slidemix.workflows._fitting import Experiment
from slidemix.workflows._settings import resolve
from slidemix.workflows._study import fold_cases, load_study, plan_study, refuse_order_dependence
from slidemix.workflows.train import cross_validate, present


def run(
    input: str | Path, table: TableLike, *, label: str | list[str] | None = None, out: str | Path, **options: Any
) -> Run:
    """Embed, train, explain and report in one go. The features go to `out/features`."""
    settings = resolve(options | {"label": label})
    plan = plan_study(input, table, settings, Path(out))
    # Whatever can be refused from the table alone is refused before hours go into embedding.
    fold_cases(make_cases(plan.entries, settings), plan.tasks, settings)
    refuse_order_dependence(settings, plan.kind)
    if plan.kind == "features" and (
        unused := [name for name in ("encoder", *Tiling.model_fields) if options.get(name)]
    ):
        raise SlidemixError(
            f"{input} holds features already, so {', '.join(unused)} cannot apply. Give the images, or leave it out."
        )
    with claim(out, "run", overwrite=settings.overwrite) as folder:
        features = {entry.source.id: entry.source for entry in plan.entries}
        if plan.kind != "features":
            stated = {entry.source.id: entry.slide_mpp for entry in plan.entries}
            embedded = embed_all(
                list(features.values()),
                plan.kind,
                folder.path / "features",
                settings,
                stated,
                in_use=(folder.path / "run.json").exists(),
            )
            rows = {entry.source.id: entry.row for entry in plan.entries}
            failures = [replace(fate, row=rows.get(fate.id, "")) for fate in embedded.failures]
            features, plan = embedded.features, replace(plan, fates=failures + plan.fates)
        experiment = Experiment(load_study(plan, features, settings), settings, folder.path)
        return present(cross_validate(experiment, folder), experiment, explain_everyone=True)
