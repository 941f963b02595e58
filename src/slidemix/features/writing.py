"""Streaming one bag into our HDF5 layout."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO, FileIO
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image

from slidemix.features.spec import FeatureSpec, Geometry, Origin
from slidemix.files import atomically

FORMAT_VERSION = 1


class _Guarded(FileIO):
    """HDF5 crashes when it closes a file after a failed write, so it is never told of one: `check` raises it."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0

    def check(self) -> None:
        if self.error:
            raise OSError(self.error.errno, self.error.strerror, str(Path(self.name).parent))


class FeatureWriter:
    def __init__(self, file: h5py.File, spec: FeatureSpec, check: Callable[[], None]) -> None:
        self._file, self._spec, self._check = file, spec, check
        width = spec.width
        self._features = file.create_dataset(
            "features", (0, width), np.float32, maxshape=(None, width), chunks=(32, width)
        )
        self._features.attrs["encoder"] = spec.encoder  # where TRIDENT's readers look
        file.attrs.update(spec.model_dump(exclude_none=True), slidemix_format=FORMAT_VERSION)

    def append(self, features: np.ndarray) -> None:
        self._features.resize(len(self._features) + len(features), axis=0)
        self._features[-len(features) :] = features
        self._check()

    def describe_origin(self, origin: Origin) -> None:
        self._file.attrs["origin"] = origin.model_dump_json()

    def describe_tiles(self, coords: np.ndarray, geometry: Geometry, thumbnail: Image.Image, mask: Image.Image) -> None:
        assert geometry.tile
        self._file["coords"] = coords.astype(np.int64)
        self._file["coords"].attrs.update(patch_size=self._spec.tile_px, patch_size_level0=int(geometry.tile[0]))
        self._file.attrs["geometry"] = geometry.model_dump_json()
        for name, picture, file_format in (("thumbnail", thumbnail, "JPEG"), ("mask", mask, "PNG")):
            encoded = BytesIO()
            picture.save(encoded, file_format, quality=88)
            self._file[name] = np.frombuffer(encoded.getvalue(), np.uint8)

    def describe_cells(self, names: Sequence[str], digests: Sequence[int]) -> None:
        self._file.create_dataset("names", data=list(names), dtype=h5py.string_dtype())
        self._file["pixel_digests"] = np.array(digests, np.uint64)


@contextmanager
def write_features(path: Path, spec: FeatureSpec) -> Iterator[FeatureWriter]:
    with atomically(path) as partial, _Guarded(partial, "w+") as raw:
        try:
            with h5py.File(raw, "w") as file:
                yield FeatureWriter(file, spec, raw.check)
        finally:
            raw.check()
