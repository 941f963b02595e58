"""A reviewer's verdict and note on each case.

They are a user's own work, so the file only ever grows: each change is a line, and a case's last line holds.
"""

import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, ValidationError

NAME = "verdicts.jsonl"


class Opinion(BaseModel):
    verdict: Literal["", "agree", "disagree", "unsure", "unusable"] = ""
    note: str = ""


class Entry(Opinion):
    id: str
    prediction: str = ""  # what the verdict was about: training again can change it
    time: str = ""


class Change(BaseModel):
    seen: Opinion  # what the page showed before the user's edit
    now: Opinion
    reaffirmed: bool = False  # the same verdict was chosen again, for the present prediction


class Verdicts:
    def __init__(self, folder: Path) -> None:
        self.path = folder / NAME

    def history(self) -> list[Entry]:
        entries = []
        for line in self.path.read_bytes().splitlines() if self.path.exists() else []:
            with suppress(ValidationError):  # cut short by a crash or a full disk, and never confirmed as saved
                entries.append(Entry.model_validate_json(line))
        return entries

    def current(self) -> dict[str, Entry]:
        return {entry.id: entry for entry in self.history()}

    def save(self, id: str, prediction: str, change: Change) -> Entry:
        """Apply only what the user changed, so that a page that is out of date undoes nobody's work."""
        with FileLock(self.path.with_name(f".{NAME}.lock")), self.path.open("ab+") as file:
            held = self.current().get(id, Entry(id=id))
            is_judged = change.reaffirmed or change.now.verdict != change.seen.verdict
            entry = Entry(
                id=id,
                verdict=change.now.verdict if is_judged else held.verdict,
                note=merged(change.seen.note, change.now.note, held.note),
                prediction=prediction if is_judged or not held.verdict else held.prediction,
                time=datetime.now().astimezone().isoformat(timespec="seconds"),
            )
            file.seek(max(0, file.tell() - 1))
            start = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(start + entry.model_dump_json().encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        return entry


def merged(seen: str, mine: str, held: str) -> str:
    """The user's note, after any lines that were saved elsewhere since the page read it."""
    if mine == seen:
        return held
    known = {*seen.splitlines(), *mine.splitlines()}
    return "\n".join([*(line for line in held.splitlines() if line not in known), mine])
