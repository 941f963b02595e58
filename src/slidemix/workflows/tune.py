from collections.abc import Mapping
from pathlib import Path
from typing import Any

from slidemix.cohort.tables import TableLike
from slidemix.errors import SlidemixError
from slidemix.models.cls_tuning import TuningSettings, cls_tuned
from slidemix.progress import say
from slidemix.runs.folder import claim
from slidemix.runs.run import Run
from slidemix.workflows._bases import find_bases
from slidemix.workflows._fitting import Experiment
from slidemix.workflows._settings import given, resolve
from slidemix.workflows._study import Study, study_of_features
from slidemix.workflows.train import cross_validate, present


def tune(
    features: str | Path, table: TableLike, *, label: str | list[str] | None = None, out: str | Path, **options: Any
) -> Run:
    """CLS-tune a trained aggregator, beside the control of the same base with only a new head.

    `base` is a run or a file of FEATHER weights. Without it, a first stage is trained on each fold's own
    training patients, into `out/base`. The control is a run of its own, in `out/control`.
    """
    options = given(options | {"label": label})
    settings = resolve(options)
    if settings.base and settings.base.resolve() == Path(out).resolve():
        raise SlidemixError("The tuned run cannot replace its own base. Choose another --out.")
    study = study_of_features(features, table, settings, Path(out))
    with claim(out, "run", overwrite=settings.overwrite) as folder:
        base = settings.base
        if base is None:
            first = Experiment(study, settings, folder.path / "base")
            cls_tuned(first.blueprint.build(), 1, settings.part(TuningSettings))  # refuses before any training
            say("First stage.")
            base = _side_run(first).path
        tuned = tuning(study, options, base, folder.path)
        folder.begin(tuned.stamp)
        say("The control: the base with only a new head.")
        control = _side_run(tuning(study, options | {"tuning": "head-only"}, base, folder.path / "control"))
        say("CLS-tuning.")
        return present(cross_validate(tuned, folder, control), tuned, control)


def tuning(study: Study, options: Mapping[str, Any], base: Path, path: Path) -> Experiment:
    settings = resolve(options, frozen_base=options.get("tuning") != "joint")
    bases = find_bases(base, study, settings)
    if options.get("model", own := bases.blueprint.settings.model) != own:
        raise SlidemixError(f"The base is {own}, not {options['model']}. Name the base's model, or leave out --base.")
    return Experiment(study, settings, path, bases)


def _side_run(experiment: Experiment) -> Run:
    with claim(experiment.path, "run", overwrite=experiment.settings.overwrite) as folder:
        return cross_validate(experiment, folder)
