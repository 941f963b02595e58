"""The verdicts as a workbook."""

from io import BytesIO

import pandas as pd

from slidemix.viewer.cases import Cases
from slidemix.viewer.content import describe_prediction
from slidemix.viewer.verdicts import Entry, Verdicts

COLUMNS = {"id": "id", "verdict": "verdict", "note": "note", "prediction": "prediction when judged", "time": "saved"}
AS_TEXT = {"strings_to_formulas": False, "strings_to_urls": False}


def workbook(cases: Cases, verdicts: Verdicts) -> bytes:
    """A row for each case, also for a judged one that the results no longer hold, and a sheet of all changes."""
    described = {case.id: describe_prediction(case.prediction) for case in cases.listed}
    current = verdicts.current()
    rows = []
    for name in {**described, **current}:
        own, entry = described.get(name, {}), current.get(name, Entry(id=name))
        about = {"label": own.get("label"), "prediction": own.get("said"), "probability": own.get("confidence")}
        rows.append({"id": name} | about | {"flags": ", ".join(own.get("flags", []))} | _row(entry))
    history = pd.DataFrame(map(_row, verdicts.history()), columns=list(COLUMNS.values()))
    content = BytesIO()
    with pd.ExcelWriter(content, engine="xlsxwriter", engine_kwargs={"options": AS_TEXT}) as writer:
        for title, table in (("Verdicts", pd.DataFrame(rows)), ("History", history)):
            table.to_excel(writer, sheet_name=title, index=False, freeze_panes=(1, 1))
            writer.sheets[title].autofit(400)
    return content.getvalue()


def _row(entry: Entry) -> dict[str, str]:
    return {title: getattr(entry, name) for name, title in COLUMNS.items()}
