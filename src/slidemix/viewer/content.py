"""What the page is told about one case."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from slidemix.atlas.maps import cluster_colours
from slidemix.bags.clusters import Clusters
from slidemix.cohort.clinical import CLINICAL
from slidemix.core.errors import InputError, SlidemixError, some
from slidemix.inference.explanations.contributions import Contributions
from slidemix.inference.explanations.explanation import Explanation, Layout
from slidemix.inference.explanations.pictures import colour_scale
from slidemix.inference.explanations.slide_view import SlideView
from slidemix.io.features.importers import tile_step
from slidemix.learners.spec import MAIN
from slidemix.runs.results import case_page
from slidemix.tasks.calls import Call
from slidemix.tasks.targets import EvidenceColumn, Tasks
from slidemix.viewer.cases import Cases
from slidemix.viewer.images import drawing_of
from slidemix.viewer.listed import ListedCase
from slidemix.viewer.listing import describe_prediction
from slidemix.viewer.types import describe_types

COLOUR_STEPS = 65


def describe_case(cases: Cases, number: int, input_name: str) -> dict[str, Any]:
    """Return what the page shows of one input of a case.

    The slide is shown even if its scores cannot be had, with the reason among the `notes`.
    """
    layout, listed, names = cases.layout(number, input_name), cases.listed[number], cases.class_names
    layers, notes, models, parts = [], [], "", list[Any]()
    if doubts := listed.prediction.get("doubts"):
        notes.append(f"Check this case's inputs before you use the result: {doubts}.")
    explanation = None
    try:
        explanation, contributions = cases.explained(number)
        if not listed.prediction:
            cases.predict_from(explanation.summary, listed, cases.run)
        if contributions:
            parts = [
                charts_of(cases.tasks.evidence_behind(call), names, contributions, listed)
                for call in explanation.summary.calls
            ]
        if scored := explanation if input_name == MAIN else contributions and contributions.sources.get(input_name):
            layers, models = _score_layers(scored, names, cases.tasks), _models(scored)
    except SlidemixError as error:
        notes += [str(error)] if cases.tasks.tasks else []  # a run of types alone has no evidence to miss
    types = describe_types(cases.types, listed.id, layout, explanation) if input_name == MAIN else None
    layers += [types.layer | {"values": _packed(types.predicted)}] if types else []
    try:
        layers += [_cluster_layer(layout, cases.given.clusters)] if cases.given.clusters else []
    except InputError as error:
        notes.append(f"The clusters cannot be shown, because a feature file has changed or gone: {error}.")
    except SlidemixError:
        if input_name == MAIN:
            notes.append("The clusters cannot be shown, because the atlas was made from other features.")
    slides = []
    for view in layout.views:
        slides.append(_slide(layout, view, cases.given.slide_mpp))
        try:
            slides[-1]["regions"] = bool(drawing_of(cases, number, view))
        except InputError as error:
            notes.append(f"The regions of {view.id} cannot be shown: {error}.")
    instance_names = layout.instances["source"]
    has_names = not instance_names.isin([view.id for view in layout.views]).all()
    is_one_vector = len(instance_names) == 1 and not (has_names or layout.views[0].tile)
    if not (has_names or is_one_vector or any(view.tile for view in layout.views)):
        notes.append("These features have no coordinates, so their scores cannot be shown on a slide.")
    elif not is_one_vector:
        notes += _image_notes(layout)
    return describe_prediction(cases, listed, names) | {
        "hasPage": case_page(cases.folder, listed.id).exists(),
        "calls": [_describe_call(call.renamed(names), cases.tasks) for call in cases.tasks.calls(listed.prediction)],
        "differential": types and types.differential,
        "models": models,
        "notes": notes,
        "parts": parts,
        "sources": cases.sources(number),
        "slides": slides,
        "withoutPicture": [
            row for row, name in enumerate(instance_names) if has_names and layout.view_of(row).cell_fault(name)
        ],
        "names": instance_names.tolist() if has_names else None,
        **{axis: _packed(layout.instances[axis].to_numpy()) for axis in "xy"},
        "layers": [] if is_one_vector else layers,
        "isOneVector": is_one_vector,
    }


def _describe_call(call: Call, tasks: Tasks) -> dict[str, Any]:
    return {
        "target": call.target or tasks.tasks[0].label,
        "plausible": call.plausible,
        "probabilities": list(call.probabilities.items()),
        "said": call.said,
        "label": call.truth,
        "wrong": call.wrong,
    }


def _image_notes(layout: Layout) -> list[str]:
    notes, absent = layout.notices(range(len(layout.instances))), [v for v in layout.views if not (v.slide or v.cells)]
    if unknown := [view.id for view in absent if not view.fault]:
        notes.append(f"No images were found for {some(unknown)}.")
    if any(view.stored_picture("thumbnail") for view in absent):
        notes[-1] += " What you see is only a stored thumbnail, enlarged."
    if absent:
        notes[-1] += " Put the originals back, or start the viewer with --slides to say where they are."
    return notes


def _models(explanation: Explanation) -> str:
    summary = explanation.summary
    who = (
        f"The scores are the mean of {len(summary.models)} models"
        if summary.models[1:]
        else "The scores are of a model"
    )
    experts = f" The experts are those of model {summary.models[0]}." if summary.experts else ""
    return f"{who}{' that did not train on this case' if summary.held_out else ''}.{experts}"


def _packed(values: np.ndarray) -> str:
    """Return the values as float32 in base64, since a slide can have 100,000 tiles."""
    return b64encode(values.astype("<f4").tobytes()).decode()


def _slide(layout: Layout, view: SlideView, slide_mpp: float | None) -> dict[str, Any]:
    has_mask = view.stored_picture("mask") is not None
    return view.model_dump(include={"id", "start", "stop", "tile", "bounds", "rows"}) | {
        "pixels": bool(view.slide or view.cells),
        "thumbnail": bool(view.tile and (view.slide or has_mask)),
        "mask": has_mask,
        "unitUm": view.unit_um(slide_mpp) if view.tile else None,
        "step": tile_step(layout.coords(view))[0] if view.tile else None,
    }


def _opening_column(explanation: Explanation, tasks: Tasks) -> str:
    """Return the evidence for the prediction, but of two classes always the same one: the positive, if it is known."""
    if tasks.binary and (first := tasks.binary[0]) is tasks.tasks[0]:
        return tasks.evidence_columns[first.focus].name
    return explanation.summary.main_evidence


def _score_layers(explanation: Explanation, names: Mapping[str, str], tasks: Tasks) -> list[dict[str, Any]]:
    """Return the evidence that the page opens on, then the other evidence, then attention."""
    first = _opening_column(explanation, tasks)
    return [
        {
            "key": layer.column,
            "title": layer.evidence.title(names) if layer.evidence else layer.title,
            "unit": layer.unit,
            "subject": layer.evidence.shown(names) if layer.evidence else layer.title,
            "target": layer.evidence and (layer.evidence.target or tasks.tasks[0].label),
            "kind": "evidence" if layer.signed else "attention",
            "low": layer.low,
            "high": layer.high,
            "values": _packed(layer.values),
            "colours": colour_scale(layer)
            .to_rgba(np.linspace(layer.low, layer.high, COLOUR_STEPS), bytes=True)[:, :3]
            .tolist(),
        }
        for layer in sorted(explanation.layers(), key=lambda layer: (layer.column != first, not layer.signed))
    ]


def _cluster_layer(layout: Layout, clusters: Clusters) -> dict[str, Any]:
    return {
        "key": "clusters",
        "title": "Clusters",
        "kind": "clusters",
        "titles": clusters.titles,
        "regions": clusters.features.regions,
        "values": _packed(layout.clusters(clusters)),
        "colours": cluster_colours(len(clusters.names)).tolist(),
    }


def charts_of(
    columns: Sequence[EvidenceColumn], names: Mapping[str, str], contributions: Contributions, case: ListedCase
) -> dict[str, Any]:
    """Return the chart of the first of a label's evidence columns, with those of the rest as its `otherClasses`."""
    first, *others = (
        {"key": column.name, "title": column.title(names), "inputs": input_parts(contributions, column.name, case)}
        for column in columns
    )
    return first | {"otherClasses": others}


def input_parts(contributions: Contributions, column: str, case: ListedCase) -> list[dict[str, Any]]:
    """Return each input's part: the images in the run's order, then the clinical `columns` from the strongest."""
    parts = []
    for name, rows in contributions.logit_contributions.groupby("input", sort=False):
        columns = rows[rows["column"] != ""].sort_values(column, key=abs, ascending=False)
        parts.append(
            {
                "name": {"main": "Main input", CLINICAL: "Clinical data"}.get(name, name),
                "logits": float(rows[column].sum()),
                "lacking": name in case.lacks,
                "columns": [
                    {"name": heading, "value": case.values.get(heading), "logits": logits}
                    for heading, logits in zip(columns["column"], columns[column], strict=True)
                ],
            }
        )
    return parts
