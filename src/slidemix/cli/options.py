"""The command line's options, in groups. One that is not given is not passed on, so a config file can set it."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

Options = list[inspect.Parameter]


def _group(panel: str, **options: tuple[Any, str]) -> Options:
    return [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                kind | None, typer.Option(f"--{name.replace('_', '-')}", help=help, rich_help_panel=panel)
            ],
        )
        for name, (kind, help) in options.items()
    ]


COLUMNS = _group(
    "Table",
    label=(list[str], "The column to predict. Repeat it for several."),
    event=(str, "Survival: the column that is 1 where the event was seen."),
    classes=(str, "The label values that count, in order, as A,B. Of two, the last is the positive one."),
    id=(str, "The column that names the files. Default: the one that matches them."),
    patient=(str, "The patient column. Usual names are recognised."),
    site=(str, "The hospital or scanner column. Usual names are recognised."),
    covariates=(str, "Columns to audit as shortcuts and report as subgroups, as A,B."),
    slide_table=(Path, "A second table that maps files to patients."),
    sheet=(str, "The workbook's sheet."),
    unit=(str, "patient (default: a patient's slides are one bag) or slide."),
)
FOLDS = _group(
    "Folds",
    folds=(int, "How many folds to make. Default 5."),
    fold_column=(str, "The column that gives each row's fold."),
    split_column=(str, "The column that says train or test. Folds are made inside train."),
    splits=(Path, "Splits from CLAM, Patho-Bench, STAMP or the MoA authors' layout."),
    hold_out_sites=(bool, "Test on whole sites that training never saw."),
    repeats=(int, "Reruns of the whole protocol, whose metrics are averaged."),
)
MODEL = _group("Training", model=(str, "An aggregator, or moa- and its name. Default moa-abmil. See `slidemix list`."))
MODELS = _group(
    "Training",
    model=(
        list[str],
        "Repeat it; the first is the baseline. Also linear-probe, tuned-NAME, joint-NAME and head-only-NAME.",
    ),
    metric=(str, "The metric that the page shows. Default: auroc for two classes, else balanced_accuracy."),
)
TRAINING = _group(
    "Training",
    task=(list[str], "classification (default), ordinal, regression or survival: one, or one per label."),
    recipe=(str, "default, moa-paper or ct-mil-paper."),
    seeds=(int, "Models per fold, whose probabilities are averaged."),
    seed=(int, "Seeds the folds and the models. Default 0."),
    epochs=(int, "The most epochs."),
    sensitivity=(float, "Two classes: predict at the threshold that gives this sensitivity, such as 0.95."),
)
TUNING = _group(
    "CLS-tuning",
    base=(Path, "A run, or a file of FEATHER weights. Default: a first stage on the same folds."),
    gate=(str, "per-head (default), global or none."),
)
TUNING_MODE = _group("CLS-tuning", tuning=(str, "frozen (default), or joint to train the base too."))
DISTINCT_IDS = _group("Table", distinct_ids=(bool, "Ids that the earlier run also had belong to other patients."))
TABLE = _group("Table", table=(Path, "A table that gives the files' patients, labels or pixel sizes."))
ENCODING = _group(
    "Embedding",
    encoder=(str, "See `slidemix list`. Default: midnight for slides, dinobloom-b for cells."),
    mpp=(float, "The tiles' scale in µm per pixel. Default 0.5."),
    tile_px=(int, "The side of a tile. Default 256."),
    overlap=(float, "The share by which tiles overlap. Default 0."),
    tissue=(str, "auto (default), keep-ink or all."),
)
IMAGES = _group(
    "Embedding",
    weights=(Path, "A local copy of the encoder's weights."),
    slide_mpp=(float, "The scan's µm per pixel, for slides that record none."),
    kind=(str, "slides or cells, where the images' size misleads."),
)
SLIDES = _group(
    "Pictures",
    slides=(Path, "The slides or cell folders behind the features, if they have moved or another tool embedded them."),
)
MACHINE = _group(
    "Machine",
    device=(str, "auto (default), cpu, cuda, cuda:N or mps."),
    precision=(str, "auto (default), float32, bfloat16 or float16."),
    workers=(int, "Processes working side by side. Default: one per core or GPU."),
    ray=(str, "The address of a Ray cluster that shares this file system."),
)
GENERAL = _group(
    "Options",
    config=(Path, "A TOML file with any settings. Flags win."),
    overwrite=(bool, "Replace results in --out that came from other inputs or settings."),
)


def with_options(*groups: Options) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Show typer the groups' options in place of the command's `**options`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def invoke(**arguments: Any) -> None:
            command(**{name: value for name, value in arguments.items() if value is not None and value != []})

        own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        parameters = [*own, *(option for group in groups for option in group)]
        invoke.__name__, invoke.__doc__ = command.__name__, command.__doc__
        invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return invoke

    return decorate
