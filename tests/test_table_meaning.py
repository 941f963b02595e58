"""What a table's words mean: taken where they leave no doubt, and refused with the option named where they do."""

from pathlib import Path

import pandas as pd
import pytest

from slidemix import SlidemixError
from slidemix.cohort.matching import match, read_cohort_table
from slidemix.settings import resolve
from slidemix.sources import Source
from slidemix.study.labelling import keep_labelled, make_tasks


def sources(names):
    return [Source.of(name, Path(f"{name}.h5")) for name in names]


def read(columns, **options):
    """The first task and the rows kept, from a table with one file for each row."""
    table = pd.DataFrame(columns)
    table.insert(0, "slide", [f"S{i:03}" for i in range(len(table))])
    config = resolve({"label": "y", "folds": 2} | options).study
    entries = match(read_cohort_table(table, config.table), sources(table["slide"]), config.table).entries
    tasks = make_tasks(entries, config)
    return tasks.tasks[0], keep_labelled(entries, tasks)[0]


CLEAR = "0/1 no/yes N/Y FALSE/TRUE ER-/ER+ p16−/p16+ -/+ normal/tumour Normal/LUAD benign/malignant absent/present"
CLEAR += " HPV_negative/HPV_positive wildtype/mutant IDH-wt/IDH-mut non-responder/responder normal/not_normal"
UNCLEAR = "MSI/MSS APL/AML 1/2 low/high normal/benign stable/unstable nodular/superficial ER+/PR- notch/myc"


@pytest.mark.parametrize("pair", CLEAR.split())
def test_words_that_leave_no_doubt_give_the_positive_class(pair):
    assert read({"y": pair.split("/") * 3}, sensitivity=0.9)[0].positive == pair.split("/")[1]


@pytest.mark.parametrize("pair", UNCLEAR.split())
def test_other_words_need_the_positive_class_named(pair):
    labels = {"y": pair.split("/") * 3}
    task = read(labels)[0]
    assert task.positive is None
    with pytest.raises(SlidemixError, match="--positive"):
        read(labels, sensitivity=0.95)
    for name in task.classes:
        named = read(labels, positive=name.lower(), sensitivity=0.95)[0]
        assert named.positive == named.classes[1] == name


def test_a_named_positive_class_must_be_one_of_two():
    assert read({"y": [1, 2] * 3}, positive=1)[0].positive == "1"
    with pytest.raises(SlidemixError, match=r"--positive.*Did you mean 'MSI'"):
        read({"y": ["MSI", "MSS"] * 3}, positive="MSI-H")
    with pytest.raises(SlidemixError, match="--positive needs a label with two classes"):
        read({"y": list("abc") * 3}, positive="a")


@pytest.mark.parametrize(
    ("labels", "classes", "positive"),
    [
        ("MSI,MSS", "MSS,MSI", "MSI"),
        ("MSI,MSS,n/a", "MSI,MSS", None),
        ("pos,neg,n/a", "pos,neg", "pos"),
        ("pos,neg", "pos,neg", None),
    ],
)
def test_listed_classes_name_the_positive_one_only_where_the_list_has_no_other_purpose(labels, classes, positive):
    assert read({"y": labels.split(",") * 3}, classes=classes)[0].positive == positive
