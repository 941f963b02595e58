"""Streaming one bag into our HDF5 layout."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from slidemix.features.description import Description, Geometry, Origin
from slidemix.files import atomically

FORMAT_VERSION = 1


class FeatureWriter:
    def __init__(self, file: h5py.File, description: Description) -> None:
        self._file, self._description = file, description
        width = description.width
        self._features = file.create_dataset(
            "features", (0, width), np.float32, maxshape=(None, width), chunks=(32, width)
        )
        self._features.attrs["encoder"] = description.encoder  # where TRIDENT's readers look
        file.attrs.update(description.model_dump(exclude_none=True), slidemix_format=FORMAT_VERSION)

    def append(self, features: np.ndarray) -> None:
        self._features.resize(len(self._features) + len(features), axis=0)
        self._features[-len(features) :] = features

    def describe_origin(self, origin: Origin) -> None:
        self._file.attrs["origin"] = origin.model_dump_json()

    def describe_tiles(self, coords: np.ndarray, geometry: Geometry, thumbnail: Image.Image, mask: Image.Image) -> None:
        assert geometry.tile
        self._file["coords"] = coords.astype(np.int64)
        self._file["coords"].attrs.update(patch_size=self._description.tile_px, patch_size_level0=int(geometry.tile[0]))
        self._file.attrs["geometry"] = geometry.model_dump_json()
        for name, picture, file_format in (("thumbnail", thumbnail, "JPEG"), ("mask", mask, "PNG")):
            encoded = BytesIO()
            picture.save(encoded, file_format, quality=88)
            self._file[name] = np.frombuffer(encoded.getvalue(), np.uint8)

    def describe_cells(self, names: Sequence[str], digests: Sequence[int]) -> None:
        self._file.create_dataset("names", data=list(names), dtype=h5py.string_dtype())
        self._file["pixel_digests"] = np.array(digests, np.uint64)


@contextmanager
def write_features(path: Path, description: Description) -> Iterator[FeatureWriter]:
    # Given a Python file, HDF5 reports a full disk as the OSError it is.
    with atomically(path) as partial, partial.open("w+b") as raw, h5py.File(raw, "w") as file:
        yield FeatureWriter(file, description)
