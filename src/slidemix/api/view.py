from pathlib import Path
from typing import Unpack

from slidemix.api.explain import explain
from slidemix.api.keywords import ViewOptions
from slidemix.api.results import Run
from slidemix.api.signatures import with_settings
from slidemix.explanations.explanation import current_explanations
from slidemix.viewer.cases import Cases
from slidemix.viewer.server import Viewer


@with_settings
def view(run: str | Path | Run, *, port: int = 0, **options: Unpack[ViewOptions]) -> Viewer:
    """Serve the explanations of a run, or of a folder from `explain`, on this machine's loopback address.

    A run's cases that have no explanation yet get one first. The viewer serves until `.close()`, and only to
    those who hold its secret link, `.url`.
    """
    folder = run.path if isinstance(run, Run) else Path(run)
    if (folder / "run.json").exists():
        explained = current_explanations(folder)
        if options.get("slides") or any(case.id not in explained for case in Run.load(folder).record.cases):
            explain(folder, **options)
    return Viewer(Cases(folder), port)
