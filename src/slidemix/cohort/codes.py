"""Numbers such as 999 that stand for “unknown”, which are cleared before anything reads them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from slidemix.cohort.matching import Entry
from slidemix.cohort.measurements import sure_codes
from slidemix.core.errors import SlidemixError, some
from slidemix.io.tables.table import is_named


def without_codes(
    entries: Sequence[Entry], columns: Iterable[str], as_written: Collection[str], *, are_times: bool = False
) -> list[Entry]:
    """Return the entries with such codes cleared from these columns, except those to be taken `as_written`."""
    for name in dict.fromkeys(name for name in columns if not is_named(name, as_written)):
        texts = [text for _, text in {(entry.patient, entry.values.get(name, "")) for entry in entries}]
        codes = sure_codes(name, texts, are_times=are_times)
        entries = [replace(e, values=e.values | {name: ""}) if e.values.get(name) in codes else e for e in entries]
    return list(entries)


def refuse_idle_as_written(as_written: Iterable[str], used: Collection[str]) -> None:
    """Refuse columns of --as-written that the command does not read."""
    if idle := [name for name in as_written if not is_named(name, used)]:
        raise SlidemixError(
            f"--as-written names {some(idle)}, which is no label, clinical input or covariate here. Check the "
            "spelling, or leave it out."
        )
