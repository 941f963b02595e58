"""A page to print for each predicted case: what the model says of it, and why."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import to_hex
from PIL import Image

from slidemix.bags.bags import Bag, FeatureFile
from slidemix.core.errors import InputError
from slidemix.core.execution.threads import ahead, one_blas_thread
from slidemix.evaluation.shift import shift_notice
from slidemix.extraction.pictures import mask_picture
from slidemix.inference.case_log import CaseLog, LoggedCase, pictures_of
from slidemix.inference.explanations.cases import CaseToExplain
from slidemix.inference.explanations.explainer import Explainer
from slidemix.inference.explanations.explanation import Explanation, Layer
from slidemix.inference.explanations.pictures import TOP, colour_scale, overlay, shown_layers
from slidemix.inference.explanations.slide_view import SlideView
from slidemix.inference.instance_types import evidence_of
from slidemix.instances.evidence import carrier
from slidemix.instances.tables import SavedTypes
from slidemix.io.features.reading import read_header
from slidemix.io.ledger import remove_written, reserve
from slidemix.learners.case_bags import case_bag
from slidemix.progress import counted, say
from slidemix.reporting.instance_types import noun_of
from slidemix.reporting.style import embedded_picture, write_page
from slidemix.runs.results import case_page

FOLDER = "case-pages"
TOP_TILES = 6  # one row, so that a slide fits on one page
AGAINST = 6
SLIDE_PX, TILE_PX = 900, 320  # about 250 dots an inch on the page
SHIFTED = "The cohort that this case came in has shifted from the training cohort, so the figures below may be off."


def remove_case_pages(folder: Path, ids: Iterable[str]) -> None:
    """Remove these cases' pages, if they have any."""
    remove_written(folder / FOLDER, {case_page(folder, id).name for id in ids})


@one_blas_thread()
def write_case_pages(log: CaseLog, cases: Sequence[LoggedCase], explainer: Explainer, typed: Path) -> None:
    """Write a page for each of these cases of the log. The folder `typed` holds the types of their cells or tiles."""
    if not cases:
        return
    run, folder, files, pictures = explainer.run, log.folder, log.files_of(cases), pictures_of(cases)
    paths = {logged.case.id: case_page(folder, logged.case.id) for logged in cases}
    reserve(folder / FOLDER, [path.name for path in paths.values()])
    notices, all_pictures = [SHIFTED] if shift_notice(folder) else [], explainer.pictures | pictures
    types, noun = SavedTypes(typed) if run.record.instance_types else None, noun_of(run.record)

    def explained(logged: LoggedCase) -> tuple[Bag, Explanation | None]:
        bag = case_bag(logged.case, files, run.record.spec.clinical)
        if run.tasks.tasks and any(_can_be_shown(file, all_pictures) for file in bag.files):
            return bag, explainer.explain(CaseToExplain(logged.case.id, bag, pictures=pictures))
        return bag, None

    # The models work on the next case while this one is drawn.
    for logged, (bag, explanation) in zip(
        counted(cases, "Writing pages", "cases"), ahead(explained, cases), strict=True
    ):
        case, row, evidence, carried_by = logged.case, logged.row, None, ""
        if explanation:
            evidence, carried_by = (
                _evidence(explanation),
                carrier(evidence_of(explanation, types), noun, missed=types.metrics.missed) if types else "",
            )
        results = [(task.label, list(call.lines())) for task, call in zip(run.tasks, run.tasks.calls(row), strict=True)]
        write_page(
            paths[case.id],
            "case.html",
            id=case.id,
            files=case.files,
            metadata=run.record,
            row=row,
            notices=notices + (evidence["notices"] if evidence else []),
            results=results,
            evidence=evidence,
            carried_by=carried_by,
            differential=types and types.differential(case.id),
            counted=f"{bag.size:,} {noun}" + "s" * (bag.size != 1),
            date=datetime.fromisoformat(row["predicted_at"]),
            css_id="".join(f"\\{ord(letter):06x}" for letter in case.id),  # so that no id can end the style sheet
        )


def _can_be_shown(file: FeatureFile, pictures: Mapping[str, Path]) -> bool:
    """Tell whether there are images to show the evidence on. It costs several times a prediction."""
    header = read_header(file.path)
    return bool((header.coords is not None or header.names) and (header.origin or file.id in pictures))


def _evidence(explanation: Explanation) -> dict[str, Any]:
    layer, views = shown_layers(explanation)[0], explanation.summary.views
    are_tiles = any(view.tile for view in views)
    top = [row for row in explanation.top(layer.column, TOP_TILES if are_tiles else TOP) if layer.values[row] >= 0]
    against = [int(row) for row in np.argsort(layer.values)[:AGAINST] if layer.values[row] < 0]
    try:
        pictures = explanation.layout.pictures(top + against)
    except InputError as error:
        say(f"There are no pictures of the top tiles or cells of {explanation.summary.id}, because {error}.")
        pictures = {}
    shown = {row: (embedded_picture(picture, TILE_PX), layer.caption(row)) for row, picture in pictures.items()}
    return {
        "title": layer.title,
        "score_unit": layer.unit,
        "notices": explanation.layout.notices(top + against),
        "unit": "tiles" if are_tiles else "cells",
        "colours": [to_hex(colour) for colour in colour_scale(layer).to_rgba(np.linspace(layer.low, layer.high, 9))],
        "slides": [_slide(explanation, view, layer) for view in views if view.tile],
        "top": [shown[row] for row in top if row in shown],
        "against": [shown[row] for row in against if row in shown],
        "counts": (int((layer.values > 0).sum()), int((layer.values < 0).sum())),
    }


def _slide(explanation: Explanation, view: SlideView, layer: Layer) -> dict[str, str | None]:
    assert view.bounds
    width, height = (max(1, round(SLIDE_PX * side / max(view.bounds[2:]))) for side in view.bounds[2:])
    thumbnail, mask = view.thumbnail(), mask_picture(view.features)
    under = thumbnail.resize((width, height)) if thumbnail else Image.new("RGB", (width, height), "white")
    beside = mask or thumbnail
    return {
        "id": view.id,
        "mask": embedded_picture(beside, SLIDE_PX) if beside else None,
        "caption": "tissue is outlined in blue, and ink in orange." if mask else "another tool chose its tiles.",
        "heatmap": embedded_picture(overlay(explanation, view, layer, under), SLIDE_PX),
    }
