from pathlib import Path
from typing import Unpack

from slidemix.api.keywords import CheckOptions
from slidemix.api.signatures import with_settings
from slidemix.cohort.tables import TableLike
from slidemix.errors import SlidemixError
from slidemix.experiments.checking import Checked, fill_in
from slidemix.learners.catalogue import check_model
from slidemix.settings import resolve


@with_settings
def check(input: str | Path, table: TableLike | None = None, **options: Unpack[CheckOptions]) -> Checked:
    """Say what `run` would use, skip and refuse, and how long it would take, without embedding or writing."""
    settings, checked = resolve(options), Checked()
    check_model(settings.network)
    try:
        fill_in(checked, input, table, settings)
    except SlidemixError as error:
        checked.refusals.append(str(error))
    return checked
