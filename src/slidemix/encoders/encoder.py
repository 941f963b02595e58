"""A pretrained encoder, ready to turn pictures into features."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from slidemix.encoders.catalogue import EncoderSpec
from slidemix.encoders.hub import fetch, weights_file
from slidemix.encoders.loaders import Network, load_network
from slidemix.errors import InputError, SlidemixError
from slidemix.execution.hardware import Hardware
from slidemix.features.batch import sent_to
from slidemix.files import content_digest


class Encoder:
    """The network is loaded at its first use, so a rerun with nothing left to embed starts at once."""

    def __init__(
        self, name: str, spec: EncoderSpec, weights: Path | None, hardware: Hardware, lighter: str = ""
    ) -> None:
        self.name, self.hardware, self.local_weights = name, hardware, weights
        self._weights = weights_file(spec, weights, lighter)
        # The download cache keeps a repository's files in a folder named after their commit.
        self.spec = spec = replace(spec, revision=None if weights else self._weights.parent.name)
        self._config = None if spec.architecture else fetch(spec.repository, spec.revision, "config.json", weights)
        self.weights_sha256 = content_digest([self._weights])
        self.batch_size = 8 if hardware.device.type == "cpu" else 128

    @cached_property
    def network(self) -> Network:
        network = load_network(self.spec, self._weights, self._config).to(self.hardware.device)
        return network.to(memory_format=torch.channels_last)

    @cached_property
    def width(self) -> int:
        side = self.spec.preprocessing.input_px
        try:
            return self.spec.width or self(np.zeros((1, side, side, 3), np.uint8)).shape[1]
        except (TypeError, ValueError, AttributeError) as error:
            raise SlidemixError(f"{self.name} does not encode pictures ({error}). Choose another --encoder.") from error

    def prepare(self, image: Image.Image) -> np.ndarray:
        """The part of preprocessing that reader threads do: H × W × 3 bytes."""
        steps = self.spec.preprocessing
        resized = image.resize((steps.resize_px,) * 2, Image.Resampling[steps.interpolation.upper()])
        centre = slice(start := (steps.resize_px - steps.input_px) // 2, start + steps.input_px)
        return np.asarray(resized)[centre, centre]

    def __call__(self, pictures: np.ndarray) -> np.ndarray:
        """B prepared pictures to B × D float32."""
        parts: list[np.ndarray] = []
        done = 0
        while done < len(pictures):
            try:
                parts.append(self._encode(pictures[done : done + self.batch_size]))
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise
                self.batch_size //= 2
            else:
                done += len(parts[-1])
        return np.concatenate(parts)

    def _encode(self, pictures: np.ndarray) -> np.ndarray:
        network, device = self.network, self.hardware.device
        with torch.inference_mode():
            mean, std = 255 * torch.tensor(self.spec.preprocessing.statistics, device=device)
            on_cpu = torch.from_numpy(pictures)
            pixels = sent_to(device, on_cpu.pin_memory() if device.type == "cuda" else on_cpu)
            images = ((pixels - mean) / std).permute(0, 3, 1, 2)
            with self.hardware.autocast():
                features = network(images).float()
            if not features.isfinite().all():  # half precision overflowed
                features = network(images)
            if not features.isfinite().all():
                raise InputError(f"{self.name} gives NaN or infinity for it. Check the encoder's weights")
            return features.cpu().numpy()
