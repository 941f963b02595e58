"""The command line: parse, show progress, print."""

import sys
from importlib import import_module

from slidemix.cli.app import app
from slidemix.errors import SlidemixError
from slidemix.progress import say

for _commands in ("training", "inputs", "cases", "sharing", "report", "view", "explore"):  # in the order of `--help`
    import_module(f"{__name__}.{_commands}")

REFUSED, INTERRUPTED = 2, 130


def main() -> None:
    try:
        app()
    except SlidemixError as error:
        say(f"Error: {error}")
        sys.exit(REFUSED)
    except OSError as error:
        say(f"Error: {error}. Check the path, its permissions and the free disk space; the same command then resumes.")
        sys.exit(REFUSED)
    except SystemExit as stop:
        if stop.code == INTERRUPTED:  # typer's answer to Ctrl-C
            say("Stopped. Finished work is kept, and the same command resumes.")
        raise
