"""Single cases: the worst errors with their evidence, each slide's tissue mask, and every prediction."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd
from PIL import Image

from slidemix.explanations.explanation import current_explanations
from slidemix.extraction.masks import mask_picture
from slidemix.reporting.blocks import Block, Heading, Pictures, Table, Text
from slidemix.reporting.cohorts import Report
from slidemix.reporting.style import embedded_picture
from slidemix.tasks.classification import Classification
from slidemix.tasks.survival import Survival
from slidemix.tasks.task import Task

MOST_ERRORS = 6
MOST_MASKS = 1000


def confident_errors(task: Task, table: pd.DataFrame) -> pd.DataFrame:
    """The wrong diagnoses that were given the highest probability, as `confidence`."""
    if not isinstance(task, Classification):
        return table.iloc[:0]
    labels, predicted, p = task.arrays(table)
    return table.assign(confidence=p[range(len(p)), predicted])[labels != predicted].nlargest(MOST_ERRORS, "confidence")


def errors(report: Report, task: Classification) -> Iterator[Block]:
    worst = confident_errors(task, report.cohort.scored(task)).to_dict("records")
    explained = current_explanations(report.cohort.results.path) if worst else {}
    if worst:
        yield Heading("The most confident errors", 3)
    for error in worst:
        yield Text(
            f"{error['id']} is labelled {report.name(error['label'])} but was called "
            f"{report.name(error['predicted'])}, with probability {error['confidence']:.3f}."
        )
        if folder := explained.get(error["id"]):
            yield Pictures(partial(_evidence, folder, f"The evidence for {error['id']}"))


def _evidence(folder: Path, caption: str) -> list[tuple[str, str]]:
    paths = sorted(folder.glob("heatmap*.png"))[:2] + list(folder.glob("gallery.png"))
    return [(embedded_picture(Image.open(path), 1400), caption) for path in paths]


def tissue_masks(report: Report) -> Iterator[Block]:
    cohort = report.cohort
    if cohort.about.features.kind != "slides":
        return
    if cohort.record:
        paths = [file.path for file in cohort.record.files.values()]
    else:
        paths = [cohort.results.path / "features" / f"{id}.h5" for id in cohort.inputs.query("status == 'used'")["id"]]
    if files := [path for path in paths if path.exists()][:MOST_MASKS]:
        yield Heading("Tissue masks")
        yield Text("Tissue is outlined in blue and ink in orange. features/masks holds each at full size.", "quiet")
        yield Pictures(partial(_contact_sheet, files), "masks")


def _contact_sheet(files: list[Path]) -> list[tuple[str, str]]:
    side = 260 if len(files) <= 200 else 130  # which keeps a thousand of them to about 8 MB
    pictures = ((path.stem, mask_picture(path)) for path in files)
    return [(embedded_picture(picture, side), name) for name, picture in pictures if picture]


def cases(report: Report) -> Iterator[Block]:
    table, tasks = report.cohort.predictions.copy(), report.cohort.results.tasks
    notes, titles = ["Click a heading to sort."], {"unfamiliar": "out of distribution (unfamiliar)"}
    for task in tasks:
        prefix = tasks.prefix(task)
        if isinstance(task, Classification):
            for column in {prefix + "label", prefix + "predicted"} & set(table):
                table[column] = table[column].map(report.name)
            table[prefix + "plausible"] = [
                "; ".join(report.name(name) for name in task.classes if f";{name};" in f";{cell};")
                for cell in table[prefix + "plausible"]
            ]
            titles |= {f"{prefix}p_{name}": f"{prefix}p_{report.name(name)}" for name in task.classes}
            titles[prefix + "plausible"] = f"{prefix}prediction set (plausible)"
            notes.append("The predicted class is not favoured for being common, so it need not be the likeliest one.")
            notes.append("The prediction set lists the classes that cannot be ruled out.")
        elif isinstance(task, Survival):
            notes.append("The risk ranks patients; a probability of survival is given for each --horizon.")
    notes.append("A case that is out of distribution is unlike the training cohort, so its prediction may not hold.")
    for column in table.select_dtypes(bool):
        table[column] = table[column].map({True: "yes", False: ""})
    yield Heading("Cases")
    yield Text(" ".join(dict.fromkeys(notes)), "quiet")
    header, rows = [titles.get(name, name) for name in table], table.astype(object).to_numpy().tolist()
    yield Table("Cases", "Every case's prediction, as in predictions.csv.", header, rows, sortable=True)
