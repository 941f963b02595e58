"""The commands. Each calls the function of its name in `slidemix`, and prints."""

import sys
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

import slidemix
from slidemix.cli import options as o
from slidemix.cli import printing

app = typer.Typer(
    help="From slides and a spreadsheet of diagnoses to a validated classifier that shows its evidence.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

INPUT_HELP = "One file, or a folder of slides, of per-patient folders of cell images, or of feature files."
TABLE_HELP = "CSV, TSV, xlsx, xls or ods, with a row per file."
Input = Annotated[Path, typer.Argument(help=INPUT_HELP)]
Features = Annotated[Path, typer.Argument(help="A folder of feature files.")]
Table = Annotated[Path, typer.Argument(help=TABLE_HELP)]
Run = Annotated[Path, typer.Argument(help="The --out of `run`, `train` or `tune`.")]
Out = Annotated[Path, typer.Option(help="The folder to write to.")]

STUDY = o.COLUMNS, o.FOLDS, o.TRAINING, o.MACHINE, o.GENERAL
NEW_CASES = o.TABLE, o.COLUMNS, o.IMAGES, o.MACHINE, o.GENERAL


@app.command()
@o.with_options(o.MACHINE, o.GENERAL)
def demo(out: Out = Path("demo"), **options: Any) -> None:
    """Put a small generated cohort through `run`."""
    printing.finish_with_report(slidemix.demo(out, **options))


@app.command()
@o.with_options(o.ENCODING, o.IMAGES, o.MODEL, *STUDY)
def run(input: Input, table: Table, out: Out, **options: Any) -> None:
    """Embed, train, explain and report in one go."""
    printing.finish_with_report(slidemix.run(input, table, out=out, **options))


@app.command()
@o.with_options(o.ENCODING, o.IMAGES, o.MODEL, *STUDY)
def check(input: Input, table: Annotated[Path | None, typer.Argument(help=TABLE_HELP)] = None, **options: Any) -> None:
    """Say what would be used, skipped or refused, before hours are spent."""
    checked = slidemix.check(input, table, **options)
    printing.line(str(checked))
    failed = any(fate.status == "failed" for fate in checked.fates)
    raise typer.Exit(2 if checked.refusals else printing.SOME_FAILED * failed)


@app.command()
@o.with_options(o.ENCODING, o.IMAGES, o.TABLE, o.MACHINE, o.GENERAL)
def embed(input: Input, out: Out, **options: Any) -> None:
    """Turn each slide or folder of cells into a feature file."""
    results = slidemix.embed(input, out=out, **options)
    printing.finish(results, f"Features: {results.path}")


@app.command()
@o.with_options(o.MODEL, *STUDY, o.SLIDES)
def train(features: Features, table: Table, out: Out, **options: Any) -> None:
    """Cross-validate a model on feature files."""
    printing.finish_with_report(slidemix.train(features, table, out=out, **options))


@app.command()
@o.with_options(o.TUNING, o.TUNING_MODE, o.MODEL, *STUDY, o.DISTINCT_IDS, o.SLIDES)
def tune(features: Features, table: Table, out: Out, **options: Any) -> None:
    """CLS-tune a trained model, beside a control with only a new head."""
    printing.finish_with_report(slidemix.tune(features, table, out=out, **options))


@app.command()
@o.with_options(o.MODELS, *STUDY, o.TUNING, o.DISTINCT_IDS)
def compare(
    features: Annotated[
        Path | None, typer.Argument(help="A folder of feature files, unless --config lists cohorts.")
    ] = None,
    table: Annotated[Path | None, typer.Argument(help=TABLE_HELP)] = None,
    *,
    out: Out,
    **options: Any,
) -> None:
    """Train several models on the same folds, and tell whether they differ."""
    result = slidemix.compare(features, table, out=out, **options)
    columns = ["task", "model", "metric", "mean", "sd", "difference", "low", "high", "verdict"]
    printing.table(columns, result.loc[result["headline"], columns].astype(object).fillna("").to_numpy().tolist())
    printing.line(f"Comparison: {out.absolute() / 'comparison.html'}")


@app.command()
@o.with_options(*NEW_CASES, o.DISTINCT_IDS)
def predict(run: Run, input: Input, out: Out, **options: Any) -> None:
    """Diagnose new cases, and score them if --table has labels."""
    results = slidemix.predict(run, input, out=out, **options)
    printing.cases(results)
    printing.finish_with_report(results)


@app.command()
@o.with_options(*NEW_CASES, o.SLIDES)
def explain(
    run: Run,
    input: Annotated[Path | None, typer.Argument(help=f"{INPUT_HELP} Default: the run's own cohort.")] = None,
    out: Annotated[Path | None, typer.Option(help="The folder to write to. Default: the run.")] = None,
    **options: Any,
) -> None:
    """Write scores, heatmaps, galleries and GeoJSON for each case."""
    printing.finish(
        slidemix.explain(run, input, out=out, **options), f"Explanations: {(out or run).absolute() / 'explanations'}"
    )


@app.command()
def report(run: Run) -> None:
    """Write report.html again."""
    printing.line(f"Report: {slidemix.report(run)}")


@app.command()
@o.with_options(o.SLIDES)
def view(
    run: Annotated[Path, typer.Argument(help="A run, or the --out of `explain`.")],
    port: Annotated[int, typer.Option(help="0 takes a free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page.")] = True,
    **options: Any,
) -> None:
    """Pan and zoom the slides under their evidence, in a browser on this machine."""
    with slidemix.view(run, port=port, **options) as viewer:
        printing.line(f"Viewing at {viewer.url} (Ctrl-C stops it)")
        if browser and sys.stdout.isatty():
            webbrowser.open(viewer.url)
        with suppress(KeyboardInterrupt):
            viewer.wait()


@app.command("list")
def list_choices() -> None:
    """Show the encoders, models and recipes."""
    from slidemix.encoders.catalogue import DEFAULT_ENCODERS, ENCODERS
    from slidemix.models.catalogue import AGGREGATORS
    from slidemix.training.recipe import RECIPES

    rows = (
        [name, s.width, f"{s.megabytes:,}", s.licence, "gated" if s.gated else "open"] for name, s in ENCODERS.items()
    )
    printing.table(["Encoder", "Width", "MB", "Licence", "Access"], rows)
    defaults = ", ".join(f"{name} for {kind}" for kind, name in DEFAULT_ENCODERS.items())
    printing.line(f"Defaults: {defaults}. Any timm or transformers model works too, as owner/name.\n")
    printing.line(f"Models: {', '.join(AGGREGATORS)}")
    printing.line("  moa-NAME routes between four of them, and moa-NAME+NAME+... between those listed.")
    printing.line("  ensemble-NAME and concat-NAME average or join them, with no router.\n")
    printing.line(f"Recipes: {', '.join(RECIPES)}")
