"""How smoothly the viewer pans a generated slide of 100,000 px. Needs Chromium."""

import shutil
import time
from pathlib import Path

import h5py
import numpy as np
from playwright.sync_api import Page, sync_playwright

import slidemix

from cohorts import Bench, main, show
from generated_data import rare_lesion, repeated_slide, tissue_from

SIZE, TISSUE_PX, TILE_PX, FEATURES = (100_000, 60_000), 51_200, 256, 48
DRAG = """async (frames) => {
  const map = document.getElementById("map"), times = [];
  const held = { clientY: 400, bubbles: true, buttons: 1 };
  const mouse = (type, clientX) => map.dispatchEvent(new MouseEvent(type, { clientX, ...held }));
  mouse("mousedown", 1100);
  for (let frame = 0; frame <= frames; frame++) {
    times.push(await new Promise(requestAnimationFrame));
    mouse("mousemove", 1100 - 20 * Math.min(frame, frames - frame));
  }
  mouse("mouseup", 1100);
  return times.slice(1).map((time, i) => time - times[i]);
}"""


def _study(bench: Bench, folder: Path) -> None:
    rare_lesion(folder, 20, 50, FEATURES)
    run = slidemix.train(
        folder / "features", folder / "labels.csv", label="lesion", model="linear-probe", out=folder / "run"
    )
    for name in ("slides", "new"):
        (folder / name).mkdir(exist_ok=True)
    repeated_slide(
        folder / "slides" / "huge.svs",
        tissue_from(bench.data / "slides" / "cmu-1-small-region.svs"),
        SIZE,
        0.5,
        TISSUE_PX,
    )
    coords = np.mgrid[:TISSUE_PX:TILE_PX, :TISSUE_PX:TILE_PX].reshape(2, -1).T
    with h5py.File(folder / "new" / "huge.h5", "w") as file:
        file["coords"], file["features"] = (
            coords,
            np.sin(coords @ np.random.default_rng(0).normal(0, 1e-4, (2, FEATURES))),
        )
    slidemix.predict(run, folder / "new", out=folder / "predicted")


def _open(page: Page, url: str) -> float:
    start = time.perf_counter()
    page.goto(url)
    page.wait_for_selector("body:not([aria-busy]) .scores canvas", state="attached")
    page.wait_for_function("() => [...document.querySelectorAll('#map img')].every((image) => image.complete)")
    return time.perf_counter() - start


def panning(bench: Bench) -> None:
    """A drag of 20 screen pixels a frame, out and back."""
    folder, rows = bench.out / "generated-for-viewer", []
    if not (folder / "predicted" / "predictions.csv").exists():
        _study(bench, folder)
    with slidemix.view(folder / "predicted", slides=folder / "slides") as viewer, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            viewport={"width": 1440, "height": 850}
        )
        seconds = _open(page, viewer.url)
        print(f"The case, of {(TISSUE_PX // TILE_PX) ** 2:,} tiles, is explained and shown in {seconds:.1f} s.\n")
        for zoom, title in ((-7, "The whole slide"), (-4, "1.25×"), (-2, "5×"), (0, "20×")):
            page.goto("about:blank")
            _open(page, f"{viewer.url}#case=huge&x={TISSUE_PX // 3}&y={TISSUE_PX // 2}&zoom={zoom}")
            frames = np.array(page.evaluate(DRAG, 120))
            page.screenshot(path=folder / f"zoom{zoom}.png")
            rows.append(
                [title, *(f"{value:.0f}" for value in (1000 / frames.mean(), np.quantile(frames, 0.95), frames.max()))]
            )
    show(["View", "Frames a second", "95% of frames within, ms", "Slowest, ms"], rows)


if __name__ == "__main__":
    main(__doc__, panning)
