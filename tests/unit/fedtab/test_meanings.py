"""Cells whose form is clear and whose meaning is not: each is read rightly, or gets a message."""

import numpy as np
import pandas as pd
import pytest

from fedtab import read_table
from fedtab.errors import FedtabError
from tests.tables import Sites, patients, save

RANDOM = np.random.default_rng(0)


def table(rows=200, seed=0, **columns):
    random = np.random.default_rng(seed)
    usual = {"x": random.normal(size=rows).round(3), "Label": random.integers(2, size=rows)}
    repeated = {name: np.resize(np.array(cells, object), rows) for name, cells in columns.items()}
    return pd.DataFrame(usual | {"Split": "train"} | repeated)


def mean_of(sites, name="v"):
    return sites.findings()["columns"][name]["sites"]["a"]["mean"]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["<5", "6.5", "12", "30", "> 90"], [5, 6.5, 12, 30, 90]),
        (["<=0.1", "0.5", "0.7", "\u22651.5", "0.9"], [0.1, 0.5, 0.7, 1.5, 0.9]),
        (["74 bhp", "88.5 BHP", "120bhp", "60 bhp"], [74, 88.5, 120, 60]),
        (["1,200 kg", "950 kg"], [1200, 950]),
        (["36.5 °C", "38 °C"], [36.5, 38]),
        (["<5 mg/L", "7 mg/L", "8 mg/L", "9 mg/L"], [5, 7, 8, 9]),
        (["14:30", "0:15", "2:45 PM", "12:00 AM"], [14.5, 0.25, 14.75, 0]),
        (["26:30:00", "0:01:30"], [95_400, 90]),
        ([".a", ".z", "._", "#SPILL!", "#CALC!", "3", "4.5", "6"], [3, 4.5, 6]),
    ],
)
def test_a_dressed_number_is_a_number(tmp_path, cells, numbers):
    assert mean_of(Sites(tmp_path, table(v=cells))) == pytest.approx(np.mean(numbers))


@pytest.mark.parametrize(
    "cells",
    [
        ["<=50K", ">50K"],
        ["<5", ">=5"],
        ["<30", "30-40", ">40"],
        ["1", "2", "3", "3a"],
        ["1st", "2nd"],
    ],
)
def test_bands_and_codes_stay_apart(tmp_path, cells):
    schema = Sites(tmp_path, table(v=cells, Label=cells)).schema()
    assert len(schema.features[1].categories) == len(schema.classes) == len(cells)


def test_units_that_differ_are_never_mixed(tmp_path):
    kilos, pounds = (table(v=[f"{n} {unit}" for n in range(50, 75)]) for unit in ("kg", "lb"))
    with pytest.raises(FedtabError, match=r'"v" has different units: "kg" at site "a", "lb"'):
        Sites(tmp_path, kilos, pounds).schema()
    assert "several units" in Sites(tmp_path / "1", pd.concat([kilos, pounds])).warnings()


@pytest.mark.parametrize("style", [None, "Parquet", "Excel"])
def test_leading_zeros_keep_codes_apart(tmp_path, style):
    frame = table(v=["042", "0042", "4280"], Label=["0117", "117", "3722", "117"])
    schema = Sites(tmp_path, frame, styles=[style]).schema()
    assert (schema.classes, schema.features[1].categories) == (
        ("0117", "117", "3722"),
        ("0042", "042", "4280"),
    )


def test_a_site_whose_spreadsheet_dropped_the_zeros_still_matches(tmp_path):
    sites = Sites(tmp_path, table(Label=["01", "02"]), table(Label=[1, 2]))
    assert sites.schema().class_counts == (200, 200)
    assert sites.splits("b").train.left_out == 0


def test_leading_zeros_are_seen_after_the_first_block(tmp_path, monkeypatch):
    monkeypatch.setattr("fedtab.tables.records.BLOCK", 64)
    text = "v,w\n" + "117,1\n" * 100 + "0117,2\n"
    assert read_table(save(text, tmp_path / "t.csv")).v.tolist()[-2:] == ["117", "0117"]


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (RANDOM.normal(4.2, 0.4, 190).round(1), -999),
        (RANDOM.integers(18, 90, 190), 999),
        (RANDOM.integers(18, 90, 190), -1),
        (RANDOM.integers(1, 6, 190), 9),
        (RANDOM.integers(0, 2, 190), 99),
    ],
)
def test_a_code_for_no_value_is_pointed_out_and_can_be_declared(tmp_path, values, code):
    frame = table(v=[*values, *[code] * 10])
    assert f"`missing = [{code}]` under [columns.v]" in Sites(tmp_path, frame).warnings()
    declared = Sites(tmp_path, frame, study=f"columns.v.missing = [{code}]")
    assert (mean_of(declared), declared.warnings()) == (pytest.approx(values.mean()), "")


def test_rows_whose_label_is_a_declared_code_are_left_out(tmp_path):
    frame = table(Label=[*RANDOM.normal(45, 5, 190).round(1), *[-999] * 10])
    sites = Sites(tmp_path, frame, study="columns.Label.missing = [-999]")
    assert sites.profiles["a"].left_out == {"no label": 10}
    assert 44 < sites.schema().target_mean < 46


def test_a_dot_in_a_label_of_numbers_is_no_class(tmp_path):
    sites = Sites(tmp_path, table(Label=[0, 1, ".", 1, ".a"]))
    assert (sites.schema().classes, sites.profiles["a"].left_out) == (("0", "1"), {"no label": 80})


@pytest.mark.parametrize("line", ['not-missing = ["NA"]', 'categories = ["APAC", "EU", "NA"]'])
def test_na_can_be_a_value(tmp_path, line):
    frame = table(Label=["NA", "EU", "APAC"], v=["NA", "DE", "FR", "US"])
    told = Sites(tmp_path, frame).warnings()
    assert 'in the label "Label", "NA" counts as missing' in told
    assert 'in column "v", "NA" counts as missing' in told
    sites = Sites(tmp_path, frame, study=f"[columns.Label]\n{line}")
    assert sites.schema().classes == ("APAC", "EU", "NA")


def test_na_can_be_a_value_among_numbers(tmp_path):
    study = 'columns.v.categories = [1, 2, "NA"]'
    sites = Sites(tmp_path, table(v=[1, 2, "NA", ""]), study=study)
    assert sites.profiles["a"].columns[1].counts == {"1": 50, "2": 50, "na": 50}


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("Label", [0, 1], [1, 2]),
        ("Label", [0, 1], [-1, 1]),
        ("Label", ["Y", "N", "Unknown"], ["Yes", "No", "Unknown"]),
        ("v", [0, 1, 2], [1, 2, 3]),
        ("v", ["Y", "N", "Unknown"], ["Yes", "No", "Unknown"]),
        ("v", ["ja", "nein", "n/k"], ["oui", "non", "n/k"]),
    ],
)
def test_sites_that_code_differently_are_named(tmp_path, name, first, second):
    told = Sites(tmp_path, table(**{name: first}), table(**{name: second})).warnings()
    assert f'"{name}" may be coded differently' in told


def test_two_spellings_of_a_class_are_named(tmp_path):
    told = Sites(tmp_path, table(Label=["Evet", "Hay\u0131r", "HAYIR"])).warnings()
    assert '"hayir" and "hay\u0131r"' in told


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("31JAN2020:10:00:05", "2020-01-31 10:00:05"),
        ("2024年1月31日", "2024-01-31"),
        ("Sept. 3, 2021", "2021-09-03"),
        ("29/02/00", "2000-02-29"),
        ("31/12/68", "2068-12-31"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*two-digit years")
def test_more_dates(tmp_path, cell, expected):
    path = save(pd.DataFrame({"v": [cell], "Label": 1}), tmp_path / "t.csv")
    assert read_table(path).v[0] == pd.Timestamp(expected)


def test_two_digit_years_in_the_future_are_pointed_out_and_can_be_declared(tmp_path):
    path = save("born,Label\n04/28/88,1\n08/17/67,0\n02/29/36,1\n", tmp_path / "t.csv")
    with pytest.warns(UserWarning, match='"born" has two-digit years.*line 3.*first-year'):
        read_table(path)
    study = save("columns.born.first-year = 1930", tmp_path / "study.toml")
    expected = ["1988-04-28", "1967-08-17", "1936-02-29"]
    assert read_table(path, study=study).born.astype(str).tolist() == expected


@pytest.mark.parametrize(
    ("cell", "form"),
    [("03/04/2023", "month-first"), ("04/03/2023", "day-first"), ("20230304", "%Y%m%d")],
)
def test_a_declared_date_format_settles_it(tmp_path, cell, form):
    study = save(f'columns.v.date-format = "{form}"', tmp_path / "study.toml")
    path = save(f"v,Label\n{cell},1\n2023-03-04,0\n", tmp_path / "t.csv")
    assert read_table(path, study=study).v.astype(str).tolist() == ["2023-03-04"] * 2


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("Patient,,Pressure,,Label\nage,bmi,sys,dia,", "age bmi sys dia Label"),
        (
            "Patient,Patient,Pressure,Pressure,Outcome\nage,bmi,sys,dia,Label",
            "age bmi sys dia Label",
        ),
        ("Before,,After,,y\nsys,dia,sys,dia,", "Before sys Before dia After sys After dia y"),
        ("Ward 3,Export,final\nage,bmi,sys,dia,y", "age bmi sys dia y"),
        ("Ward 3,Export,final,v2,2024\n\nage,bmi,sys,dia,y", "age bmi sys dia y"),
    ],
)
@pytest.mark.filterwarnings("ignore:The header has two rows")
def test_a_header_is_found_without_knowing_the_label(tmp_path, header, names):
    frame = read_table(save(header + "\n74,29.4,167,98,0" * 9, tmp_path / "t.csv"))
    assert (" ".join(frame), len(frame)) == (names, 9)


def test_row_names_as_r_writes_them(tmp_path):
    text = '"age"\t"Label"\n' + "".join(f'"{n}"\t{50 + n}\t{n % 2}\n' for n in range(1, 9))
    with pytest.warns(UserWarning, match="row name"):
        frame = read_table(save(text, tmp_path / "t.tsv"))
    assert frame.age.tolist() == list(range(51, 59))
    with pytest.raises(FedtabError, match=r"row\.names = FALSE"):
        read_table(save(text.replace('"', ""), tmp_path / "t.tsv"))


def test_a_file_that_is_not_unicode_gets_a_warning_unless_its_mapping_declares_it(tmp_path):
    frame = patients().assign(city=np.resize(["Plzeň", "Děčín"], 120))
    content = frame.to_csv(index=False).encode("cp1250")
    assert "isn't Unicode, and is read as cp125" in Sites(tmp_path, content).warnings()
    sites = Sites(tmp_path, content, frame, mappings=['encoding = "windows-1250"'])
    assert (sites.findings()["columns"]["city"]["categories"], sites.warnings()) == (
        ["děčín", "plzeň"],
        "",
    )


def test_extreme_numbers_are_told_as_that(tmp_path):
    sizes = RANDOM.uniform(1, 9, 200)
    left_out = Sites(tmp_path, table(big=sizes * 1e200, tiny=sizes * 1e-300)).schema().left_out
    assert "beyond 1e150" in left_out["big"]
    assert "less than 1e-150" in left_out["tiny"]
    for factor, message in ((1e-300, "less than 1e-150"), (1e200, "beyond 1e150")):
        with pytest.raises(FedtabError, match=message):
            Sites(tmp_path, table(Label=sizes * factor)).schema()


@pytest.mark.parametrize("rows", [40, 400])
def test_an_outlier_in_the_target_is_pointed_out_and_bounds_spare_the_test_rows(tmp_path, rows):
    frame = table(rows, Label=[1e12, 1e6, *RANDOM.normal(size=rows - 2)])
    frame.loc[1, "Split"] = "test"
    assert 'the label "Label" has a few extreme values' in Sites(tmp_path, frame).warnings()
    sites = Sites(tmp_path, frame, study="columns.Label.bounds = [-4, 4]")
    assert sites.schema().target_std < 1.5
    assert np.abs(sites.splits("a").train.y).max() < 5 < 1e5 < sites.splits("a").test.y[0]


@pytest.mark.parametrize("words", [["Ærø", "año"], ["niño", "sí"], ["from £5", "µg/l"]])
def test_a_code_page_that_few_words_cannot_tell_is_named_and_can_be_declared(tmp_path, words):
    content = patients().assign(city=np.resize(words, 120)).to_csv(index=False).encode("cp1252")
    assert "a guess. Save it as" in Sites(tmp_path, content).warnings()
    sites = Sites(tmp_path, content, mappings=['encoding = "cp1252"'])
    found = sites.findings()["columns"]["city"]["categories"]
    assert found == sorted(word.casefold() for word in words)
