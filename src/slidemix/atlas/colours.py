"""A colour for each cluster, the same in the atlas and in the viewer."""

import numpy as np
from matplotlib import colormaps


def cluster_colours(count: int) -> np.ndarray:
    """K × 3 bytes: ten strong colours, their ten pale forms, and forty others, after which they repeat."""
    pairs = colormaps["tab20"](np.arange(20), bytes=True)
    others = [colormaps[name](np.arange(20).reshape(5, 4).T.ravel(), bytes=True) for name in ("tab20b", "tab20c")]
    return np.concatenate([pairs[::2], pairs[1::2], *others])[np.arange(count) % 60, :3]
