"""The real cohorts that the docs' figures come from, and what the benchmark scripts share."""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import slidemix
from slidemix.api.results import Run

TASKS = {  # the folder and the label
    "lung": ("tcga/lung", "subtype"),
    "breast": ("tcga/breast", "subtype"),
    "kidney": ("tcga/kidney", "subtype"),
    "lung-TP53": ("tcga/lung", "TP53"),
    "breast-TP53": ("tcga/breast", "TP53"),
    "colon-resnet18": ("colon", "epithelium"),
    "colon-dinov2": ("colon", "epithelium"),
    "apl": ("apl", "diagnosis"),
}
FIELDS = {"mpp": 0.55, "tile_px": 100, "tissue": "all"}
IMAGES: dict[str, tuple[str, dict[str, Any]]] = {
    "colon-resnet18": ("slides", {"encoder": "resnet18"} | FIELDS),
    "colon-dinov2": ("slides", {"encoder": "dinov2-small"} | FIELDS),
    "apl": ("cells", {"encoder": "dinov2-small"}),
}


@dataclass(frozen=True)
class Bench:
    """Every step resumes, so scripts that share `out` share their features and runs."""

    data: Path
    out: Path
    workers: int | None

    def cohort(self, name: str) -> dict[str, Any]:
        """The arguments that name a cohort's features, table and folds."""
        folder, label = self.data / TASKS[name][0], TASKS[name][1]
        features = folder / "features"
        if name in IMAGES:
            features = self.out / name / "features"
            slidemix.embed(folder / IMAGES[name][0], out=features, workers=self.workers, **IMAGES[name][1])
        return {"features": features, "table": folder / "labels.csv", "label": label, "fold_column": "fold"}

    def default_run(self, name: str) -> Run:
        if (self.out / name / "run.json").exists():
            return slidemix.load(self.out / name)
        return slidemix.train(**self.cohort(name), out=self.out / name, workers=self.workers)


def show(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Print a Markdown table."""
    titles = list(header)
    for cells in [titles, ["---"] * len(titles), *rows]:
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    print()


def main(description: str | None, *steps: Callable[[Bench], None]) -> None:
    by_name = {step.__name__: step for step in steps}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="holds colon/, apl/, tcga/ and slides/")
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", choices=by_name, nargs="+", default=list(by_name))
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    for name in arguments.only:
        by_name[name](Bench(arguments.data, arguments.out, arguments.workers))
