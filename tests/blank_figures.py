"""Figures that are built but saved blank, since laying them out and rendering them takes most of a small run's time."""

from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from PIL import Image
from sklearn.manifold import TSNE


def _save_blank(figure, path, format=None, **_):
    width, height = figure.get_size_inches()
    if (format or Path(path).suffix[1:]) == "png":
        Image.new("L", (round(100 * width), round(100 * height)), "white").save(path, "PNG", compress_level=1)
    else:
        Path(path).write_text(f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}in" height="{height}in"/>')


@contextmanager
def blank_figures():
    with (
        patch.object(Figure, "savefig", _save_blank),
        patch.object(ConstrainedLayoutEngine, "execute"),
        patch.object(TSNE, "fit_transform", lambda _, embeddings: embeddings[:, :2]),  # only a figure shows the map
    ):
        yield
