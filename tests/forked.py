"""The command line in processes that start at once, since they are forked from one that has imported the libraries."""

import multiprocessing
import os
import signal
import sys
from uuid import uuid4

from blank_figures import blank_figures

from slidemix.cli import main

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["slidemix.api.run", "timm"])


class Command(FORKS.Process):
    """A command that has been started. What it prints goes to a file in `folder`."""

    def __init__(self, arguments, folder):
        super().__init__()
        self.arguments, self.log = list(map(str, arguments)), folder / f"{uuid4().hex}.log"
        self.start()

    def run(self):
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
        sys.argv = ["slidemix", *self.arguments]
        with self.log.open("w") as log:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(log.fileno(), stream.fileno())
        with blank_figures():
            main()

    def outcome(self):
        """Wait for its end, and return its exit status and all that it printed."""
        self.join()
        return self.exitcode, self.log.read_text()
