"""A 40× JPEG slide to features, against a plain DataLoader loop and LazySlide."""

import shutil
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import timm
import torch
from openslide import OpenSlide
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from slidemix.encoders.encoder import Encoder
from slidemix.execution.hardware import cores
from slidemix.extraction.config import EmbeddingConfig
from slidemix.extraction.store import FeatureStore
from slidemix.features.reading import read_features
from slidemix.registry import ENCODERS
from slidemix.sources import Source

from cohorts import Bench, show
from generated_data import repeated_slide, tissue_from
from timing import DEFAULT, PRECISIONS, race

LEVEL0_TILE_PX = 512
TRANSFORM = transforms.Compose(
    [
        transforms.Resize(224),
        transforms.ToTensor(),
        transforms.Normalize(*ENCODERS["resnet18"].preprocessing.statistics),
    ]
)


class Tiles(Dataset):
    def __init__(self, path: Path) -> None:
        self.slide = OpenSlide(path)
        self.corners = list(product(*(range(0, side, LEVEL0_TILE_PX) for side in self.slide.dimensions[::-1])))

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, index: int) -> torch.Tensor:
        return TRANSFORM(self.slide.read_region(self.corners[index][::-1], 0, (LEVEL0_TILE_PX,) * 2).convert("RGB"))


@torch.inference_mode()
def _plain_loop(model: torch.nn.Module, path: Path, batch_size: int, workers: int) -> torch.Tensor:
    loader = DataLoader(Tiles(path), batch_size, num_workers=workers)
    return torch.cat([model(batch.to(DEFAULT.device)).cpu() for batch in loader])


def _lazyslide(model: torch.nn.Module, path: Path, tiles: int) -> None:
    import lazyslide
    from shapely import box
    from wsidata import open_wsi
    from wsidata.io import add_tissues

    slide = open_wsi(path, reader="openslide")
    height, width = slide.properties.shape
    add_tissues(slide, "tissues", [box(0, 0, width + 1, height + 1)])
    lazyslide.pp.tile_tissues(slide, 256, mpp=0.5, background_filter=False)
    reduced = {"amp": True, "autocast_dtype": DEFAULT.dtype} if DEFAULT.dtype != torch.float32 else {}
    features = lazyslide.tl.feature_extraction(slide, model, batch_size=8, pbar=False, return_features=True, **reduced)
    assert len(features) == tiles, len(features)


def _slidemix(encoder: Encoder, path: Path, out: Path) -> None:
    shutil.rmtree(out, ignore_errors=True)
    store = FeatureStore(out, encoder, "slides", EmbeddingConfig(), cores())
    assert store.embed(Source("slide", path, (path,)), None).status == "used"


def _slide(bench: Bench, tiles_across: int) -> Path:
    side, path = tiles_across * LEVEL0_TILE_PX, bench.out / f"40x-{tiles_across}.svs"
    repeated_slide(path, tissue_from(bench.data / "slides" / "cmu-1-small-region.svs"), (side, side), 0.25, side)
    return path


def embedding(bench: Bench) -> None:
    """Only slidemix's time includes finding the tissue and writing the file."""
    path, tiles, out = _slide(bench, 18), 18**2, bench.out / "embedded"
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=0).eval().to(DEFAULT.device)
    sides = {
        "plain loop, batches of 32, a loader per core": partial(_plain_loop, model, path, 32, cores()),
        "plain loop, batches of 8, no loader": partial(_plain_loop, model, path, 8, 0),
    }
    if find_spec("lazyslide"):
        from lazyslide_models.base import TimmModel

        sides["LazySlide"] = partial(_lazyslide, TimmModel("resnet18.a1_in1k"), path, tiles)
    for precision, hardware in PRECISIONS.items():
        encoder = Encoder("resnet18", ENCODERS["resnet18"], None, hardware)
        sides[f"slidemix, {precision}"] = partial(_slidemix, encoder, path, out)
    sides["its encoder alone"] = partial(encoder, np.zeros((tiles, 224, 224, 3), np.uint8))
    timed = race(sides, 3, warm_up=False)
    baseline = next(iter(timed.values()))
    rows = [[name, f"{tiles / np.median(own.seconds):.0f}", own, own.over(baseline)] for name, own in timed.items()]
    show([f"resnet18, {tiles} tiles", "Tiles/s", "Time and memory", "Ratio"], rows)
    cosines = torch.cosine_similarity(torch.tensor(read_features(out / "slide.h5")), _plain_loop(model, path, 8, 0))
    print(f"Cosine to the plain loop's features: at least {cosines.min():.4f}\n")

    path, encoder = _slide(bench, 10), Encoder("dinov2-small", ENCODERS["dinov2-small"], None, DEFAULT)
    encoder(pictures := np.zeros((100, 224, 224, 3), np.uint8))
    timed = race(
        {"alone": partial(encoder, pictures), "slide": partial(_slidemix, encoder, path, out)}, 3, warm_up=False
    )
    show(
        ["dinov2-small, 100 tiles: alone", "From the slide", "Share of its rate"],
        [[*timed.values(), timed["slide"].over(timed["alone"])]],
    )
