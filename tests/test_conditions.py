"""Which rows a condition of --where or --external takes, against lists worked out by hand."""

from pathlib import Path

import pandas as pd
import pytest

from slidemix import SlidemixError
from slidemix.cohort.config import TableConfig
from slidemix.cohort.matching import match, read_cohort_table
from slidemix.cohort.selection import Selection
from slidemix.io.discovery import FoundInput

TABLE = pd.DataFrame(
    {
        "slide": list("abcdefgh"),
        "patient": ["P1", "P1", "P2", "P3", "P4", "P5", "P6", "P7"],
        "site": ["A2", "AR", "AR", "BH", "BH", "", "E2", "E2"],
        "subtype": ["IDC", "idc ", "ILC", "", "NA", "IDC", "Mixed, NOS", "ILC"],
        "age": ["49", "49", "50", "", ">89", "9", "999", "61.5"],
        "ER>1%": ["yes", "yes", "no", "no", "no", "no", "no", "yes"],
    }
)


def matched(*where, external=None, table=TABLE, **options):
    config = TableConfig(where=list(where), **options)
    files = [FoundInput.of(name, Path(f"{name}.h5")) for name in table["slide"]]
    return match(read_cohort_table(table, config), files, config, selection=Selection(external))


def kept(*where, **options):
    return "".join(entry.input.id for entry in matched(*where, **options).entries)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("subtype=IDC", "abf"),
        (" Subtype == idc", "abf"),
        ("subtype=IDC,ILC", "abcfh"),
        ("subtype=Mixed, NOS", "g"),
        ('subtype="Mixed, NOS",ILC', "cgh"),
        ("subtype!=IDC", "cgh"),
        ("subtype=NA", "e"),
        ("site!=A2,AR", "degh"),
        ("age>=50", "ceh"),
        ("age>50", "eh"),
        ("age<50", "abf"),
        ("age≤50", "abcf"),
        ("age=50.0,61.50", "ch"),
        ("age!=49", "cefh"),
        ("age<>49", "cefh"),  # as a spreadsheet writes it
        ("age<50 %", "abf"),
        ("ER>1%=yes", "abh"),
    ],
)
def test_a_condition_keeps_the_rows_that_meet_it_and_never_a_blank(condition, expected):
    assert kept(condition) == expected


def test_a_row_must_meet_every_condition_and_is_told_the_first_that_it_fails():
    result = matched("subtype!=IDC", "age<60")
    assert [entry.input.id for entry in result.entries] == ["c"]
    assert {status.id: status.reason for status in result.left_over} == {
        **dict.fromkeys("abf", "it does not meet --where subtype!=IDC"),
        **dict.fromkeys("de", "it has no value for --where subtype!=IDC"),
        "g": "it has no value for --where age<60",
        "h": "it does not meet --where age<60",
    }
    assert "3 inputs are left out for not meeting subtype!=IDC." in str(result)


def test_a_code_counts_as_a_number_when_it_is_vouched_for():
    assert kept("age>=50", as_written=["age"]) == "cegh"


@pytest.mark.parametrize(
    ("condition", "refusal"),
    [
        ("subtyp=IDC", "'subtyp'.*'subtype'"),
        ("subtype=IDX", "'IDX'.*IDC"),
        ("subtype!=IDX", "'IDX'.*IDC"),
        ("site=A2,RA", "'RA'"),
        ("age", "not a condition.*quotation marks"),
        ("subtype=", "not a condition"),
        ("subtype=,", "lists no value"),
        ("subtype>2", "compares numbers, and the column holds"),
        ("age>old", "not clearly one"),
        ("age<1,000", "not clearly one"),
        ("age=>50", "'>50'"),
        ("age><50", "not clearly one"),
        ("age>95", "row 6 has '>89'"),
        ("age<1", "No row that has a file is left"),
        ("subtype=IDC and age>50", "'IDC and age>50'"),
    ],
)
def test_a_slip_is_refused_by_name(condition, refusal):
    with pytest.raises(SlidemixError, match=refusal):
        matched(condition)


def test_a_percentage_is_not_compared_with_shares(capsys):
    shares = [0.05, 0.05, 0.2, 0.5, 1, 0, 0.19, 0.9]  # as a workbook holds cells that show 5% and 20%
    for condition, share in {"Ki67<20%": 0.2, "Ki67<20": 0.2, "Ki67>=20": 0.2, "Ki67>=1": 0.01}.items():
        with pytest.raises(SlidemixError, match=f"If they are shares, write {share} for"):
            matched(condition, table=TABLE.assign(Ki67=shares))
    assert kept("psa<20", table=TABLE.assign(psa=[0.4, 0.8, *[None] * 6])) == "ab"
    assert "If they are shares" in capsys.readouterr().err
    assert kept("psa<20", table=TABLE.assign(psa=shares), as_written=["psa"]) == "abcdefgh"
    assert kept("psa<20", table=TABLE.assign(psa=[*shares[:7], ">100"])) == "abcdefg"
    with pytest.raises(SlidemixError, match="If they are shares"):
        matched("Ki67<20%", table=TABLE.assign(Ki67=shares), as_written=["Ki67"])
    assert kept("Ki67<0.2", table=TABLE.assign(Ki67=shares)) == "abfg"
    assert kept("Ki67<20%", table=TABLE.assign(Ki67=[f"{share:.0%}" for share in shares])) == "abfg"


def test_a_decimal_comma_is_not_taken_for_a_list():
    table = TABLE.assign(size=["1,00", "1,00", "1,50", "5,00", "2,50", "2,50", "1,50", "3,00"])
    assert kept("size=2,5", table=table) == "ef"
    assert kept("size=1,3", table=table) == "abh"
    with pytest.raises(SlidemixError, match="one value or several"):
        matched("size=1,5", table=table)
    assert (kept('size="1,5"', table=table), kept('size="1","5"', table=table)) == ("cg", "abd")


def test_a_condition_is_never_run(tmp_path):
    code = f"__import__('pathlib').Path('{tmp_path}/ran').touch()"
    for condition in (code, f"{code}=1", f"subtype={code}", f"age>{code}", "age>40+5", "subtype=I.*"):
        with pytest.raises(SlidemixError):
            matched(condition)
    assert not list(tmp_path.iterdir())
    assert kept(f"note={code}", table=TABLE.assign(note=[code, *"xxxxxxx"])) == "a"


def test_where_takes_rows_and_external_takes_whole_patients():
    assert kept("site=AR") == "bc"
    assert kept(external="site=A2") == "cdefgh"
    assert matched(external="site=A2").external_rows == [0, 1]
    assert kept(external="site!=BH") == "def"  # a patient with no site stays
    assert matched("subtype=ILC", external="site=AR").external_rows == [2]


@pytest.mark.parametrize(
    ("condition", "refusal"), [("site=AR,E2", "nobody is left to train on"), ("site=BH", "no patient who has a file")]
)
def test_both_cohorts_need_patients(condition, refusal):
    with pytest.raises(SlidemixError, match=refusal):
        matched("subtype=ILC", external=condition)


def test_the_site_may_come_from_tcga_barcodes():
    slides = [f"TCGA-{site}-000{i}-01Z-00-DX1" for i, site in enumerate(["A2", "BH", "A2"])]
    assert matched(external="site=A2", table=pd.DataFrame({"slide": slides})).external_rows == [0, 2]
