"""The pictures and GeoJSON beside a case's instances.csv."""

from collections import Counter
from pathlib import Path
from threading import Lock

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from PIL import Image

from slidemix.core.errors import InputError
from slidemix.core.files import write_text
from slidemix.core.plotting import ATTENTION_MAP, COLOURS, EVIDENCE_MAP, drawing, save_figure
from slidemix.core.text import file_name
from slidemix.inference.explanations.explanation import Explanation, Layer
from slidemix.inference.explanations.maps import geojson, rasterise
from slidemix.inference.explanations.sheet import HEADLINE, SMALL, TITLE, Sheet
from slidemix.inference.explanations.slide_view import SlideView
from slidemix.io.features.reading import read_header
from slidemix.progress import say

TOP = 8
MAX_TYPES = 12  # the commonest, which each get a row of the gallery
PANEL_PX = 420
HEADLINE_PX = 22  # from one line of it to the next
OPACITY = 0.65

_PLOTTING = Lock()  # cases are drawn side by side, and all threads share matplotlib's style


def colour_scale(layer: Layer) -> ScalarMappable:
    """Return the map from a layer's values to colours."""
    return ScalarMappable(Normalize(layer.low, layer.high), EVIDENCE_MAP if layer.signed else ATTENTION_MAP)


def headline(explanation: Explanation) -> str:
    """Return the title of a case's pictures: its id, its labels and its predictions."""
    said = [phrase for call in explanation.summary.calls for phrase in call.phrases()]
    unfamiliar = ["unlike the training cohort"] if explanation.summary.prediction["unfamiliar"] else []
    return f"{explanation.summary.id}: {', '.join(said + unfamiliar)}"


def shown_layers(explanation: Explanation) -> list[Layer]:
    """Return the evidence for the prediction, followed by the attention maps."""
    layers = [
        layer for layer in explanation.layers() if not layer.signed or layer.column == explanation.summary.main_evidence
    ]
    return sorted(layers, key=lambda layer: not layer.signed)


def draw_case(explanation: Explanation, folder: Path, types: np.ndarray | None = None) -> None:
    """Write a case's heatmaps, GeoJSON and pictures of its top instances, also for each of their `types`."""
    for view in explanation.summary.views:
        if view.tile:
            suffix = f"-{file_name(view.id)}" if len(explanation.summary.views) > 1 else ""
            _heatmaps(explanation, view).save(folder / f"heatmap{suffix}.png")
            if view.unit == "level0_px":
                for scene, tiles in _geojson(explanation, view).items():
                    write_text(folder / f"tiles{suffix}{scene}.geojson", tiles)
    try:
        _draw_top_instances(explanation, folder, types)
    except InputError as error:
        say(f"There are no pictures of the top tiles or cells of {explanation.summary.id}, because {error}.")
    if len(explanation.summary.experts) > 1 and any(view.cells for view in explanation.summary.views):
        with _PLOTTING, drawing():
            save_figure(_expert_scatter(explanation), folder / "experts.png")


def _geojson(explanation: Explanation, view: SlideView) -> dict[str, str]:
    """Return each file's text by the ending of its name. QuPath opens each scene as an image, so each gets a file."""
    assert view.tile and view.bounds
    instances, coords = explanation.instances.iloc[view.start : view.stop, 3:], explanation.layout.coords(view)
    scores = {name: column.to_numpy() for name, column in instances.items()}
    scenes = read_header(view.features).geometry.scene_bounds
    if len(scenes) < 2:
        return {"": geojson(scores, coords, view.tile, view.bounds[:2] if view.bounds_are_the_scans else (0, 0))}
    texts, centres = {}, coords + np.divide(view.tile, 2)
    for number, (x, y, width, height) in enumerate(scenes, 1):
        if (inside := ((centres >= (x, y)) & (centres < (x + width, y + height))).all(axis=1)).any():
            scores_inside = {name: values[inside] for name, values in scores.items()}
            texts[f"-scene-{number}"] = geojson(scores_inside, coords[inside], view.tile, (x, y))
    return texts


def overlay(explanation: Explanation, view: SlideView, layer: Layer, under: Image.Image) -> Image.Image:
    """Return the layer in colour over the slide in grey, so that no stain is mistaken for a score."""
    assert view.tile and view.bounds
    raster = rasterise(
        layer.values[view.start : view.stop], explanation.layout.coords(view), view.tile, view.bounds, under.size
    )
    colours = colour_scale(layer).to_rgba(np.nan_to_num(raster), bytes=True)
    colours[..., 3] = np.where(np.isnan(raster), 0, 255 * OPACITY)
    return Image.alpha_composite(under.convert("L").convert("RGBA"), Image.fromarray(colours))


def _headed_sheet(explanation: Explanation, width: int, height: int, margin: int) -> tuple[Sheet, int]:
    """Return a sheet with `height` pixels left free below the case's headline, and where those begin."""
    lines = HEADLINE.wrap(headline(explanation), width - 2 * margin)
    top = 20 + HEADLINE_PX * len(lines)
    sheet = Sheet(width, top + height)
    for number, line in enumerate(lines):
        sheet.write(margin, 26 + HEADLINE_PX * number, line, HEADLINE)
    return sheet, top


def _heatmaps(explanation: Explanation, view: SlideView) -> Sheet:
    assert view.bounds
    longest = max(view.bounds[2:])
    width, height = (max(1, round(PANEL_PX * side / longest)) for side in view.bounds[2:])
    thumbnail = view.thumbnail()
    under = thumbnail.resize((width, height)) if thumbnail else Image.new("RGB", (width, height), "white")
    layers: list[Layer | None] = [*([None] if thumbnail else []), *shown_layers(explanation)]
    titles = [layer.title if layer else view.id[:40] for layer in layers]
    column, gap = max(width, 300, *map(TITLE.width, titles)), 24
    sheet, below_headline = _headed_sheet(explanation, (column + gap) * len(layers) + gap, height + 98, gap)
    top = below_headline + 26
    for i, (layer, title) in enumerate(zip(layers, titles, strict=True)):
        left = gap + i * (column + gap)
        sheet.write(left + column / 2, top - 8, title, TITLE, centred=True)
        picture = overlay(explanation, view, layer, under) if layer else under
        sheet.image.paste(picture, (left + (column - width) // 2, top))
        if layer:
            unit = f"against  ←  {layer.unit}  →  for" if layer.signed else layer.unit
            sheet.colour_bar(left + 30, top + height + 12, column - 60, colour_scale(layer), unit)
    return sheet


def _draw_top_instances(explanation: Explanation, folder: Path, types: np.ndarray | None) -> None:
    layers = shown_layers(explanation)
    tops = [explanation.top(layer.column, TOP) for layer in layers]
    titles = [layer.title + (", in " if layer.signed else ", ") + layer.unit for layer in layers]
    for name, count in Counter(() if types is None else types.tolist()).most_common(MAX_TYPES):
        layers.append(layers[0])
        tops.append(explanation.instances.loc[types == name, layers[0].column].nlargest(TOP).index.tolist())
        titles.append(f"{name} ({count:,} model-labelled): {titles[0]}")
    pictures = explanation.layout.pictures({row for top in tops for row in top})
    if not pictures:
        return
    (folder / "top").mkdir(exist_ok=True)
    for layer, top in zip(layers[:2], tops, strict=False):
        for rank, row in enumerate(top, 1):
            if row in pictures:
                pictures[row].save(
                    folder / "top" / f"{'evidence' if layer.signed else 'attention'}-{rank}.png", compress_level=1
                )

    side, gap = 160, 46
    sheet, below_headline = _headed_sheet(explanation, TOP * (side + 4) + 20, len(layers) * (side + gap), 12)
    shrunk = {row: picture.resize((side, side)) for row, picture in pictures.items()}
    for line, (layer, top) in enumerate(zip(layers, tops, strict=True)):
        y = below_headline + 18 + line * (side + gap)
        sheet.write(12, y - 6, titles[line], TITLE)
        for rank, row in enumerate(top):
            x = 12 + rank * (side + 4)
            if row in shrunk:
                sheet.image.paste(shrunk[row], (x, y))
            sheet.write(x + side / 2, y + side + 14, layer.caption(row), SMALL, centred=True)
    sheet.save(folder / "gallery.png")


def _expert_scatter(explanation: Explanation) -> Figure:
    first, second = [layer for layer in explanation.layers() if not layer.signed][1:3]
    figure = Figure((4.8, 4.8))
    axes = figure.add_axes((0.15, 0.12, 0.78, 0.78))
    reach = 1.05 * max(2, first.values.max(), second.values.max())
    axes.plot([0, reach], [0, reach], color="0.8", linewidth=1, zorder=0)
    axes.scatter(first.values, second.values, s=14, color=COLOURS[0], alpha=0.7, linewidths=0)
    axes.set(xlim=(0, reach), ylim=(0, reach), xlabel=first.title, ylabel=second.title)
    axes.set_title(f"{explanation.summary.id}: each cell's attention, times an even share")
    return figure
