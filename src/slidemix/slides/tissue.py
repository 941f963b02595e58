"""Telling tissue from glass, ink and coverslip edges on a small picture of the slide.

The thresholds are absolute, not fitted to each slide's histogram: a fitted one would split a field
that is all tissue in two, and lose faded tissue that lies beside dark tissue.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from slidemix.errors import InputError

STAIN_CHROMA = 0.035  # spread between colour channels, as a share of the glass's brightness
WALL_DEPTH = 0.018
GAP_UM = 100  # gaps this wide inside tissue, such as fat cells, belong to it
SPECK_UM = 60
PEN_ROUGHNESS = 0.009  # ink lies smooth on glass; blue and green stains show the tissue's grain


@dataclass(frozen=True)
class Tissue:
    mask: np.ndarray
    ink: np.ndarray


def find_tissue(overview: np.ndarray, mpp: float, *, reject_ink: bool = True) -> Tissue:
    """Masks for an H × W × 3 picture at `mpp`."""
    if np.mean(overview.max(axis=2) < 40) > 0.6 and np.mean(overview.min(axis=2) > 180) < 0.02:
        raise InputError(
            "its background is dark, as in a fluorescence scan or 12-bit data in a 16-bit file. Give a brightfield "
            "scan that uses its full range"
        )
    red, green, blue = colour = np.moveaxis(overview, 2, 0) / _glass(overview)[:, None, None]
    # The walls of fat cells are too thin to colour a pixel, but show as faint pink lines.
    walls = (ndimage.black_tophat(green, 5) > WALL_DEPTH) & (red - green > WALL_DEPTH / 3)
    stained = (np.ptp(colour, axis=0) > STAIN_CHROMA) | walls
    ink = _ink(red, green, blue) if reject_ink else np.zeros_like(stained)
    mask = _without_specks(stained & ~ink, (SPECK_UM / mpp) ** 2)
    side = 2 * round(GAP_UM / mpp / 2) + 1
    mask = ndimage.minimum_filter(ndimage.maximum_filter(np.pad(mask, side), side), side)[side:-side, side:-side]
    return Tissue(mask & ~ink, ink)


def _glass(overview: np.ndarray) -> np.ndarray:
    """The colour of empty glass, which scanners tint; white where none shows."""
    pixels = overview[::3, ::3].reshape(-1, 3)
    darkest = pixels.min(axis=1)
    # Pure white is what unscanned areas are filled with, and says nothing about the glass.
    pale = pixels[(darkest > 190) & (darkest < 255) & (np.ptp(pixels, axis=1) < 20)]
    if len(pale) <= 0.02 * len(pixels):
        return np.full(3, 255, np.float32)
    brightness = pale.sum(axis=1)
    glass = np.median(pale[brightness >= np.median(brightness)], axis=0)
    is_stain = min(glass[0], glass[2]) - glass[1] > 4  # faded eosin and haematoxylin both absorb green
    return np.full(3, 255, np.float32) if is_stain else glass.astype(np.float32)


def _ink(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> np.ndarray:
    brightness = (red + green + blue) / 3
    bluish = (green - red > 0.05) & (blue - red > 0.2)
    greenish = green - red > 0.1
    reddish = (red - green > 0.4) & (red - blue > 0.4) & (blue - green < 0.12)
    black = np.maximum(np.maximum(red, green), blue) < 0.25
    # Opening leaves strokes and removes single nuclei and red cells.
    candidates = ndimage.binary_opening(bluish | greenish | reddish | black, np.ones((5, 5)))
    marks, count = ndimage.label(candidates)
    if not count:
        return candidates
    mean = ndimage.uniform_filter(brightness, 3)
    smooth = np.abs(brightness - mean) < PEN_ROUGHNESS
    is_pen = np.bincount(marks[smooth], minlength=count + 1) > 0.4 * np.bincount(marks.ravel())
    is_pen[0] = False
    return ndimage.maximum_filter(is_pen[marks], 7)  # with the stroke's pale rim


def _without_specks(mask: np.ndarray, least_pixels: float) -> np.ndarray:
    pieces, _ = ndimage.label(mask, np.ones((3, 3)))
    return mask & (np.bincount(pieces.ravel()) >= min(least_pixels, mask.size / 100))[pieces]
