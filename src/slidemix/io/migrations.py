"""What earlier releases wrote into feature files and folders of results. Runs and packages: see runs/migrations."""

import re
from collections.abc import Set
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slidemix.core.files import LEDGER, MARKER, read_json
from slidemix.io.result_names import (
    CHANGED_CALLS,
    CHANGES,
    INSTANCE_METRICS,
    INSTANCE_RESULTS,
    LABEL_CHANGES,
    LEARNING_CURVE,
    PREDICTION_LOG,
    SUPPLEMENT,
    TEST_SIZES,
)

if TYPE_CHECKING:
    import h5py

_WRITTEN_BY_FORMAT_1 = re.compile(
    r"(roc|precision-recall|confusion|reliability|scatter|kaplan-meier|audit|learning-curves|routing(-by-epoch)?"
    r"|expert-agreement|embeddings)\.svg|inputs\.csv"
)
_CASE_OF_FORMAT_1 = re.compile(
    r"explanation\.json|instances\.csv|(gallery|experts|heatmap)\.png|tiles\.geojson|top/(evidence|attention)-\d\.png"
)
_ATLAS_OF_FORMAT_2 = re.compile(r"atlas\.html|(composition|clusters|associations|quality|evidence|inputs)\.csv")
_RESULTS_SINCE_FORMAT_2 = ("cases.json", "shift.json", "robustness.csv", "localisation.json")
_RESULTS_SINCE_FORMAT_3 = (LEARNING_CURVE, TEST_SIZES, CHANGES, LABEL_CHANGES, CHANGED_CALLS)


def stored_features(file: "h5py.File", features: "h5py.Dataset") -> "h5py.Dataset":
    """Return the dataset that holds the values. In 0.2.0, `features` was a virtual dataset over one of float16."""
    return file["features_float16"] if features.is_virtual and "features_float16" in file else features


def migrate_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return a feature file's attributes with the rule that found its tissue, which 0.1.0 did not record."""
    return attributes if attributes.get("tissue", "all") == "all" else {"tissue_rule": 1} | attributes


def written_without_ledger(folder: Path, present: Set[str]) -> set[str]:
    """Return those of the files `present` that slidemix wrote before it kept a ledger in such a folder."""
    if MARKER in present:  # only an atlas has its ledger at the top of an output folder
        return _written_into_atlas(folder, present)
    written = set(filter(_WRITTEN_BY_FORMAT_1.fullmatch, present))
    if "explanation.json" in present:
        written |= set(filter(_CASE_OF_FORMAT_1.fullmatch, present))
        for slide in read_json(folder / "explanation.json")["scenes"]:  # a case with several slides has a map of each
            written |= present & {f"heatmap-{slide['id']}.png", f"tiles-{slide['id']}.geojson"}
    if present and (record := folder.parent / "run.json").exists():  # a run with several labels has figures of each
        for task in read_json(record)["tasks"]:
            prefix = f"{task['label']}-"
            written |= {name for name in present if _WRITTEN_BY_FORMAT_1.fullmatch(name.removeprefix(prefix))}
    return written


def _written_into_atlas(atlas: Path, present: Set[str]) -> set[str]:
    """Format 2 knew an atlas's page and tables by name, and kept a ledger in each of its subfolders."""
    written = set(filter(_ATLAS_OF_FORMAT_2.fullmatch, present))
    for subfolder in ("maps", "instances"):
        if (ledger := atlas / subfolder / LEDGER).exists():
            written |= present & {f"{subfolder}/{name}" for name in (LEDGER, *read_json(ledger))}
    return written


def predates_result(folder: Path, name: str, *, holds_predictions: bool) -> bool:
    """Return whether the folder was written before slidemix had a result of this name, so that it is a user's file."""
    if name == "report.xlsx":  # the workbook came with the ledger of the figures
        return (folder / "report.html").exists() and not (folder / "figures" / LEDGER).exists()
    if name == SUPPLEMENT:
        return b"slidemix</title>" not in (folder / name).read_bytes()
    if name == PREDICTION_LOG:
        with (folder / name).open("rb") as file:
            return not file.readline().startswith(b"id,predicted_at,model,change,")
    if name in INSTANCE_RESULTS:  # they come together
        return not (folder / INSTANCE_METRICS).exists()
    if name in _RESULTS_SINCE_FORMAT_3:
        with suppress(OSError, ValueError, KeyError, TypeError):
            return bool(read_json(folder / "run.json")["format_version"] < 3)
    if name in _RESULTS_SINCE_FORMAT_2:
        with suppress(OSError, ValueError, KeyError, TypeError):
            if holds_predictions:  # model.json states the model's format, which may be older than the folder's
                metadata = read_json(folder / "model.json")
                return "stamp" in metadata and "fitted" not in metadata
            return bool(read_json(folder / "run.json")["format_version"] == 1)
    return False
