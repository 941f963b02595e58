"""The command that makes an atlas."""

from pathlib import Path
from typing import Annotated, Any

import typer

import slidemix
from slidemix.cli import printing
from slidemix.cli.app import TABLE_HELP, Features, Out, app
from slidemix.cli.options import with_options


@app.command()
@with_options
def explore(
    features: Features, out: Out, table: Annotated[Path | None, typer.Argument(help=TABLE_HELP)] = None, **options: Any
) -> None:
    """Cluster the cohort's tiles or cells into an atlas, with no labels or model."""
    atlas = slidemix.explore(features, table, out=out, **options)
    printing.table(list(atlas.clusters), atlas.clusters.to_numpy().tolist())
    printing.finish(atlas, f"Atlas: {atlas.page}")
