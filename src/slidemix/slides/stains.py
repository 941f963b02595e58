"""Bringing a slide's stain to a fixed reference. One fit serves the whole slide, so tiles keep their differences."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter
from skimage.color import lab2rgb, rgb2lab
from torchstain.numpy.normalizers import NumpyMacenkoNormalizer

from slidemix.errors import InputError
from slidemix.slides.profiles import Recolouring

Fit = list[list[float]]  # Macenko: each stain's optical density at its 99th percentile. Reinhard: CIELAB mean and sd.

GLASS = 240  # as Macenko's method takes it
STAINED_BELOW = 205  # in some channel
SAMPLED_SIDE, LEAST_PIXELS, TABLE_SIDE = 64, 100, 33
MOST_GAIN = 3  # of a spread: a slide of one colour is not stretched into noise
UNFITTED = "Macenko's method finds no two stains in it. Use --stain reinhard"


def colour_table(change: Callable[[np.ndarray], np.ndarray]) -> Recolouring:
    """A change of N × 3 colours, 0 to 255, worked out once on a grid of them."""
    grid = np.stack(np.meshgrid(*[np.linspace(0, 255, TABLE_SIDE)] * 3, indexing="ij")[::-1], -1).reshape(-1, 3)
    table = ImageFilter.Color3DLUT(TABLE_SIDE, np.clip(change(grid) / 255, 0, 1).astype(np.float32).ravel())
    return lambda image: image.filter(table)


def _fit_macenko(pixels: np.ndarray) -> np.ndarray:
    if (pixels.max(1) < STAINED_BELOW).sum() < LEAST_PIXELS / 10:  # it reads only those that absorb every colour
        raise InputError(UNFITTED)
    normaliser = NumpyMacenkoNormalizer()
    normaliser.fit(pixels, Io=GLASS)
    stains = (normaliser.HERef * normaliser.maxCRef).T
    if not np.linalg.cond(stains) < 100:
        raise InputError(UNFITTED)
    return stains


def _macenko(colours: np.ndarray, own: np.ndarray, reference: np.ndarray) -> np.ndarray:
    concentrations = -np.log((colours + 1) / GLASS) @ np.linalg.pinv(own)
    return GLASS * np.exp(-concentrations @ reference) - 1


def _fit_reinhard(pixels: np.ndarray) -> np.ndarray:
    lab = rgb2lab(pixels)
    return np.stack([lab.mean(0), lab.std(0)])


def _reinhard(colours: np.ndarray, own: np.ndarray, reference: np.ndarray) -> np.ndarray:
    gain = reference[1] / np.maximum(own[1], reference[1] / MOST_GAIN)
    lab = (rgb2lab(colours / 255) - own[0]) * gain + reference[0]
    lab[:, 2] = np.minimum(lab[:, 2], 200 * (lab[:, 0] + 16) / 116 - 1e-6)  # no colour is yellower
    return 255 * lab2rgb(lab)


@dataclass(frozen=True)
class Method:
    fit: Callable[[np.ndarray], np.ndarray]
    change: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    references: dict[str, Fit]  # for slides and for cells. Stored runs rest on these numbers.


# Macenko's for slides is the one that torchstain and its predecessors use; the others are typical of public images.
METHODS = {
    "macenko": Method(
        _fit_macenko,
        _macenko,
        {"slides": [[1.109, 1.419, 0.8], [0.223, 0.826, 0.575]], "cells": [[0.99, 1.79, 0.51], [0.25, 0.53, 0.52]]},
    ),
    "reinhard": Method(
        _fit_reinhard, _reinhard, {"slides": [[62, 27, -18], [15, 8, 8]], "cells": [[73, 14, 3], [19, 11, 16]]}
    ),
}


def fit_stain(method: str, pictures: Sequence[Image.Image]) -> Fit | None:
    """None for bare glass, which has no stain to change."""
    thinned = [np.asarray(own.resize((SAMPLED_SIDE,) * 2, Image.Resampling.NEAREST)) for own in pictures]
    pixels = np.reshape(thinned, (-1, 3))
    pixels = pixels[pixels.min(1) < STAINED_BELOW]
    if len(pixels) < LEAST_PIXELS:
        return None
    return METHODS[method].fit(pixels).round(4).tolist()


def normaliser(method: str, own: Fit, kind: str) -> Recolouring:
    chosen = METHODS[method]
    return colour_table(lambda colours: chosen.change(colours, np.array(own), np.array(chosen.references[kind])))
