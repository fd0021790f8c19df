"""Workbooks, Parquet and DataFrames, which know more than their cells' texts."""

import zipfile
from datetime import date, datetime, time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from openpyxl.worksheet.table import Table
from pyarrow import parquet

from clientapp.data.table import SiteTable
from fedtab import read_table
from fedtab.errors import FedtabError
from fedtab.protocol.policy import Policy
from fedtab.tables.frames import from_frame, to_frame
from fedtab.tables.layout import site_files, strays
from fedtab.tables.rules import Rules
from fedtab.training.config import RunConfig
from tests.tables import patients, save


@pytest.fixture
def workbook(tmp_path):
    def write(rows, change=lambda sheet: None, replacing=(b"", b"")):
        book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
        for row in [["v", "Label"], *rows]:
            book.active.append(row)
        change(book.active)
        book.save(path)
        with zipfile.ZipFile(path) as old:
            parts = {name: old.read(name) for name in old.namelist()}
        with zipfile.ZipFile(path, "w") as new:
            for name, content in parts.items():
                new.writestr(name, content.replace(*replacing))
        return path

    return write


@pytest.mark.parametrize("result", [b"<v />", b"<v>0</v>"])
def test_a_formula_that_was_never_calculated_is_refused(workbook, result):
    with pytest.raises(FedtabError, match=r'"v" has a formula.*row 3.*recalculate'):
        read_table(workbook([[1, 0], ["=B3/2", 1]], replacing=(b"<v />", result)))


def test_a_calculated_formula_is_its_result(workbook):
    path = workbook([[1, 0], ["=B3/2", 1]], replacing=(b"<v />", b"<v>0.5</v>"))
    assert read_table(path).v.tolist() == [1, 0.5]


def test_a_tables_total_row_is_left_out_in_any_language(workbook):
    def mark(sheet):
        sheet.add_table(Table(displayName="T", ref="A1:B5", totalsRowCount=1))

    with pytest.warns(UserWarning, match="holds totals"):
        frame = read_table(workbook([["a", 1], ["b", 2], ["a", 4], ["Ergebnis", 99]], mark))
    assert frame.Label.tolist() == [1, 2, 4]


def test_merged_cells_have_the_ranges_value(workbook):
    rows = [["A", 0], [None, 1], [None, 0], [None, 1], ["B", 0], [None, 1]]
    frame = read_table(workbook(rows, lambda s: [s.merge_cells(r) for r in ("A2:A4", "A6:A7")]))
    assert frame.v.fillna("").tolist() == ["A", "A", "A", "", "B", "B"]


def test_typed_numbers_do_not_settle_the_mark_in_a_text(workbook):
    with pytest.raises(FedtabError, match='"v" is ambiguous'):
        read_table(workbook([["4,182", 0.5], [4.5, 1.25]]))
    assert read_table(workbook([["4,182", 0.5], ["4,5", 1]])).v.tolist() == [4.182, 4.5]
    assert read_table(workbook([["4,182", 0.5], ["1,004.5", 1]])).v.tolist() == [4182, 1004.5]


def test_an_escaped_character_is_that_character(workbook):
    assert read_table(workbook([["a_x000D_b", 0], ["c", 1]])).v[0] == "a\rb"


@pytest.mark.parametrize(
    ("cells", "form", "expected"),
    [
        ([time(14, 30), time(0, 45)], "h:mm", [14.5, 0.75]),
        ([timedelta(hours=26), timedelta(seconds=90)], "[h]:mm:ss", [93_600, 90]),
        ([timedelta(hours=26), timedelta(seconds=90)], "h:mm", [93_600, 90]),
    ],
)
def test_times_and_durations_are_the_numbers_that_parquet_gives(workbook, cells, form, expected):
    def style(sheet):
        sheet["A2"].number_format = sheet["A3"].number_format = form

    path = workbook([[cell, 1] for cell in cells], style)
    parquet.write_table(pa.table({"v": cells}), other := path.with_suffix(".parquet"))
    assert read_table(path).v.tolist() == read_table(other).v.tolist() == expected


@pytest.mark.parametrize("number", [27, 31, 36, 55, 57, 81])
def test_east_asian_date_formats(workbook, number):
    def style(sheet):
        sheet["A2"].number_format = "mm-dd-yy"

    swap = (b'numFmtId="14"', b'numFmtId="%d"' % number)
    assert read_table(workbook([[date(2024, 1, 31), 1]], style, swap)).v[0] == datetime(2024, 1, 31)


def test_the_label_or_a_mapping_chooses_among_sheets(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        patients(30).drop(columns="Label").to_excel(book, sheet_name="Old", index=False)
        patients(60).rename(columns={"Label": "y"}).to_excel(book, sheet_name="New", index=False)
    assert SiteTable(path, Policy()).profile(RunConfig(label="y").table).rows == 60
    assert len(read_table(path, mapping=save('sheet = "old"', tmp_path / "m.toml"))) == 30


def test_a_folder_of_parts_is_a_site_and_what_is_not_used_is_named(tmp_path):
    frame, folder = patients(60), tmp_path / "client_data"
    folder.mkdir()
    frame.to_parquet(folder / "c.parquet", partition_cols=["city"], index=False)
    (folder / "c.parquet" / "_SUCCESS").touch()
    save("", folder / "d.xls")
    found = read_table(site_files(tmp_path)["c"])[frame.columns]
    ordered = [one.sort_values("income", ignore_index=True) for one in (found, frame)]
    pd.testing.assert_frame_equal(*ordered)
    assert [warning.split()[0] for warning in strays(tmp_path)] == ['"d.xls"']

    site = SiteTable(folder / "c.parquet", Policy())
    next((folder / "c.parquet").rglob("*.parquet")).unlink()
    assert not site.is_current()


def test_old_spark_timestamps_are_read_as_written(tmp_path):
    table = pa.table({"v": pa.array([datetime(9999, 12, 31)], pa.timestamp("us"))})
    path = tmp_path / "t.parquet"
    parquet.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_table(path).v[0] == datetime(9999, 12, 31)


@pytest.mark.parametrize("through_parquet", [False, True])
@pytest.mark.parametrize("index", [pd.RangeIndex(0, 15, 5), pd.Index([0, 5, 10])])
def test_what_pandas_keeps_beside_the_cells(tmp_path, through_parquet, index):
    bands = pd.cut([1, 15, np.nan], [0, 10, 20])
    frame = pd.DataFrame(
        {
            "month": pd.period_range("2020-01", periods=3, freq="M"),
            "band": bands.astype(pd.IntervalDtype(float)) if through_parquet else bands,
        },
        index.rename("dose"),
    )
    if through_parquet:
        frame.to_parquet(tmp_path / "t.parquet")
    found = (
        read_table(tmp_path / "t.parquet")
        if through_parquet
        else to_frame(from_frame(frame, Rules()))
    )
    assert found.dose.tolist() == [0, 5, 10]
    assert found.month.astype(str).tolist() == ["2020-01-01", "2020-02-01", "2020-03-01"]
    assert found.band.fillna("").str.replace(".0", "").tolist() == ["(0, 10]", "(10, 20]", ""]
