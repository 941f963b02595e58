from pathlib import Path
from typing import Any

from slidemix.cohort.matching import match, read_cohort_table
from slidemix.cohort.tables import TableLike
from slidemix.errors import SlidemixError
from slidemix.fates import Fate
from slidemix.runs.results import Results, write_inputs
from slidemix.workflows._embedding import embed_all
from slidemix.workflows._settings import resolve
from slidemix.workflows._study import find_inputs


def embed(input: str | Path, *, out: str | Path, table: TableLike | None = None, **options: Any) -> Results:
    """Turn each slide, or each folder of cell images, into one feature file in `out`.

    `table` may give slides their pixel size, in a column named slide_mpp.
    """
    settings, out = resolve(options), Path(out).absolute()
    rows = None if table is None else read_cohort_table(table, settings)
    found = find_inputs(input, rows, settings.kind, out)
    if found.kind == "features":
        raise SlidemixError(f"{input} holds features already. Give them to `slidemix train`.")
    stated = {} if rows is None else {e.source.id: e.slide_mpp for e in match(rows, found.sources, settings).entries}
    embedded = embed_all(found.sources, found.kind, out, settings, stated)
    used = [Fate(s.id, "used", "", str(s.path)) for s in found.sources if s.id in embedded.features]
    write_inputs(out, used + embedded.failures + found.passed_over)
    return Results(out)
