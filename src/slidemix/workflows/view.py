from pathlib import Path
from typing import Any

from slidemix.errors import SlidemixError
from slidemix.evidence.explanation import SUMMARY
from slidemix.reporting.viewer import Cases, Viewer
from slidemix.runs.run import Run
from slidemix.text import file_name
from slidemix.workflows.explain import explain


def view(run: str | Path | Run, *, port: int = 0, **options: Any) -> Viewer:
    """Serve the explanations of a run, or of a folder from `explain`, on this machine's loopback address.

    A run's cases that have no explanation yet get one first. The viewer serves at `.url` until `.close()`.
    """
    folder = run.path if isinstance(run, Run) else Path(run)
    if (folder / "run.json").exists():
        cases = Run.load(folder).record.cases
        if options.get("slides") or not all(
            (folder / "explanations" / file_name(case.id) / SUMMARY).exists() for case in cases
        ):
            explain(folder, **options)
    if not (explained := Cases(folder)):
        raise SlidemixError(f"{folder} has no explanations. Give a run, or the --out of `slidemix explain`.")
    return Viewer(explained, port)
