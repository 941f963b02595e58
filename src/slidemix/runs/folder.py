"""Taking an output folder: one writer at a time, and never over someone else's work unasked."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from slidemix.errors import SlidemixError, some
from slidemix.files import FEATURE_FOLDER, MARKER, PARTIAL, read_json, write_json
from slidemix.progress import say

LOCK = ".slidemix.lock"
# What a change of settings or inputs outdates. Features and models carry their own stamps.
RESULTS = (
    *(
        "run.json",
        "model.json",
        "metrics.json",
        "analysis.json",
        "report.html",
        "figures",
        "explanations",
        "inputs.csv",
    ),
    *("predictions.csv", "fold_predictions.csv", "history.csv", "routing.csv", "routing_by_epoch.csv"),
    *("comparison.csv", "comparison.html", "comparison.svg", "baseline_predictions.csv"),
)


@dataclass(frozen=True)
class Folder:
    path: Path
    kind: str
    overwrite: bool

    def begin(self, stamp: str) -> None:
        """Declare which work this is. The same work resumes; other work must be allowed to replace it."""
        earlier = read_json(self.path / MARKER).get("stamp")
        results = [self.path / name for name in RESULTS if (self.path / name).exists()]
        if earlier not in (None, stamp):
            if not self.overwrite and (results or any(self.path.glob("models/*.safetensors"))):
                raise SlidemixError(
                    f"{self.path} holds a {self.kind} made from other inputs or settings. "
                    "Choose a new --out, or replace it with --overwrite."
                )
            for result in results:
                shutil.rmtree(result) if result.is_dir() else result.unlink()
        write_json(self.path / MARKER, {"kind": self.kind, "stamp": stamp})


@contextmanager
def claim(out: str | Path, kind: str, *, overwrite: bool = False) -> Iterator[Folder]:
    """The lock is the operating system's, so a killed process leaves none behind."""
    path = Path(out).absolute()
    if path.exists() and not path.is_dir():
        raise SlidemixError(f"--out {path} is a file. Name a folder.")
    _refuse_foreign(path, kind, overwrite)
    path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / LOCK, is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another slidemix that is writing to {path}.")
        lock.acquire()
    try:
        _refuse_foreign(path, kind, overwrite)
        if lock.lock_counter == 1:
            for partial in [*path.glob(f".*{PARTIAL}"), *path.glob(f"models/.*{PARTIAL}")]:
                partial.unlink(missing_ok=True)
        if not (path / MARKER).exists():
            write_json(path / MARKER, {"kind": kind})
        yield Folder(path, kind, overwrite)
    finally:
        lock.release()


def _refuse_foreign(path: Path, kind: str, overwrite: bool) -> None:
    visible = list(path.glob("[!.]*"))
    if (path / MARKER).exists():
        if (held := read_json(path / MARKER)["kind"]) != kind and visible:
            raise SlidemixError(f"{path} holds a slidemix {held}, not a {kind}. Choose a new --out.")
        if held != kind:
            (path / MARKER).unlink()
        return
    # Feature files say for themselves who made them, and a run may start from features put there for it.
    own = ("*.h5", "inputs.csv", "masks") if kind == FEATURE_FOLDER else ("features",)
    foreign = [entry.name for entry in visible if not any(map(entry.match, own))]
    # A copy of a run can lose its hidden marker, but still has its run.json beside its models.
    is_a_copy = kind == "run" and {"run.json", "models"} <= set(foreign)
    if not is_a_copy and (clashing := [name for name in foreign if name in (*RESULTS, "models")]):
        raise SlidemixError(
            f"{path} holds {some(clashing)}, which slidemix did not write and would replace. Choose a new --out."
        )
    if foreign and not (overwrite or is_a_copy):
        raise SlidemixError(
            f"{path} already holds other files, such as {foreign[0]}. "
            "Choose a new or empty --out, or write beside them with --overwrite."
        )
    if is_a_copy:
        write_json(path / MARKER, {"kind": kind, "stamp": read_json(path / "run.json").get("stamp")})
