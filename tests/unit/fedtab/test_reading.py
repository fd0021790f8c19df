import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtab import read_table
from fedtab.errors import FedtabError
from fedtab.tables import limits, records
from fedtab.tables.reading import read
from tests.tables import STYLES, patients, save

NAN, INF = float("nan"), float("inf")


@pytest.fixture
def saved(tmp_path):
    return lambda content, style=None: save(content, tmp_path / "table.csv", style)


def column(saved, cells, delimiter=","):
    lines = [f"x{delimiter}Label", *(f'"{cell}"{delimiter}a' for cell in cells)]
    return read_table(saved("\n".join(lines)))["x"]


@pytest.mark.parametrize("style", [None, *STYLES])
def test_every_style_gives_the_table_that_was_saved(saved, style):
    frame = patients(40)
    pd.testing.assert_frame_equal(read_table(saved(frame, style)), frame, check_exact=True)


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["1,234", "12,5"], ";", [1.234, 12.5]),
        (["1.234", "12.5"], ";", [1.234, 12.5]),
        (["1.234", "1.234.567"], ";", [1234, 1234567]),
        (["1,234", "0,125"], ",", [1.234, 0.125]),
        (["1,234", "45,000"], ",", [1234, 45000]),
        (["1.234", "2.500"], ",", [1.234, 2.5]),
        (["1,5", "2.5"], ";", [1.5, 2.5]),
        (["1,23,456.5", "+7"], ",", [123456.5, 7]),
        (["45%", "5 %"], ",", [0.45, 0.05]),
        (["\u22123", "4-", "(5)", "\uff11\uff12"], ",", [-3, -4, -5, 12]),
        (["Infinity", "-inf", "1e999", "1"], ",", [INF, -INF, INF, 1]),
        (["#DIV/0!", "n/a", "NULL", "none", "2"], ",", [NAN, NAN, NAN, NAN, 2]),
    ],
)
def test_numbers(saved, cells, delimiter, expected):
    np.testing.assert_array_equal(column(saved, cells, delimiter), expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["08123", "90210"],
        ["12345678901234567891", "12345678901234567892"],
        ["$5", "€5"],
        ["10²", "5½"],
        ["None", "Mild", "-"],
        ["1.2.3", "1.2.10"],
        ["1-2", "3-4"],
    ],
)
def test_what_only_resembles_a_number_stays_text(saved, cells):
    assert column(saved, cells).tolist() == cells


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2024-01-31T12:30:15+02:00", "2024-01-31 10:30:15"),
        ("2024-01-31 12:30:15.250Z", "2024-01-31 12:30:15.25"),
        ("2024/1/5 7:05", "2024-01-05 07:05"),
        ("1/31/2024 1:05 PM", "2024-01-31 13:05"),
        ("1/31/2024 12:05:00 AM", "2024-01-31 00:05"),
        ("1/31/2024 12:05 pm", "2024-01-31 12:05"),
        ("01.02.2024", "2024-02-01"),
        ("3-Feb-98", "1998-02-03"),
        ("3rd September 1624", "1624-09-03"),
        ("03FEB2024", "2024-02-03"),
    ],
)
def test_dates(saved, cell, expected):
    assert column(saved, [cell])[0] == pd.Timestamp(expected)


def test_another_column_settles_the_decimal_mark(saved):
    frame = read_table(saved("a;b\n1.234;0,5\n12.000;1,25\n"))
    assert frame["a"].tolist() == [1234, 12000]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a;b\n7;1\n1.234;2\n", r'"a" is ambiguous.*line 3.*thousands'),
        ("a\tb\n1,234\t2\n", '"a" is ambiguous'),
        ('a,b\n1.234,"0,5"\n', '"a" is ambiguous'),
        ("a,b\n01/02/2024,1\n03/04/2024,2\n", "the day or the month"),
        ("a,b\n13/02/2024,1\n02/13/2024,2\n03/04/2024,2\n", "the day or the month"),
        ("5.1,3.5,rose\n4.9,3.0,lily\n", "no header"),
        ("red,small\nblue,large\nred,large\n", "no header"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "line 3 has 2 cells, but the header has 3"),
        ("a,b\n1,2\n3,4\n4,5,6\n", "line 4 has 3 cells"),
        ("a,b,\n1,2,\n4,5,6\n", "line 3 has a cell to the right"),
        ('a,b\n1,x\n2,"y\n3,z\n4,w\n', "quote on line 3"),
        ('a,b\n1,"x\n2,y\n3,"z"\n', "quote on line 2"),
        (("a,b\n1,é\n" + "2,x\n" * 70_000).encode() + b"3,\xe9\n", "bytes that don't fit utf-8"),
        (gzip.compress(b"a,b\n" + b"1,2\n" * 99, mtime=0)[:-9], "damaged"),
        (b"PK\x03\x04 cut off", "damaged"),
        (b"PAR1 cut off", "damaged"),
        (b"\xd0\xcf\x11\xe0", r"old \.xls"),
        (b"\x7fELF\x02\x01\x01\x00", "isn't text"),
        ("a,b\n1," + "x" * 100_001, "line 2 is longer than 100,000"),
        ("a,b\n" + "x" * 9_000_000, "line 2 is longer than 100,000"),
        (",".join(f"c{i}" for i in range(10_001)), "limit is 10,000"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_refusals_name_the_cause(saved, content, message):
    with pytest.raises(FedtabError, match=message):
        read_table(saved(content))


def test_size_limits_hold_for_what_a_file_unpacks_to(saved, monkeypatch):
    path = saved(gzip.compress(b"a,b\n" + b"1,2\n" * 1000))
    monkeypatch.setattr(limits, "MOST_ROWS", 500)
    with pytest.raises(FedtabError, match="more than 500 rows"):
        read(path)
    monkeypatch.undo()
    monkeypatch.setattr(limits, "MOST_BYTES", 1000)
    with pytest.raises(FedtabError, match="GB, the limit"):
        read(path)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["Größe", "l\u2019été", "5 °C", "€"]),
        ("cp1252", ["décédé", "guéri"]),
        ("cp1252", ["Zürich", "Genève", "Köln"]),
        ("cp950", ["臺北", "高雄", "男性", "女性"]),
        ("cp1255", ["ירושלים", "חיפה"]),
        ("cp874", ["กรุงเทพ", "เชียงใหม่", "ชาย", "หญิง"]),
        ("utf-16", ["東京都"]),
        ("utf-16-le", ["plain"]),
        ("utf-32", ["Köln"]),
        ("cp1250", ["Łódź", "Wrocław", "Białystok", "Gdańsk", "mężczyzna"]),
        ("cp1251", ["Москва", "Новосибирск", "мужской", "женский"]),
        ("cp932", ["東京都", "大阪府", "はい", "いいえ", "ありがとう"]),
    ],
)
@pytest.mark.filterwarnings("ignore:The file isn't Unicode")
@pytest.mark.parametrize("repeats", [1, 1000])
def test_encodings(saved, encoding, words, repeats):
    words = words * repeats
    text = "n,word\n" + "".join(f"{n},{word}\n" for n, word in enumerate(words))
    assert read_table(saved(text.encode(encoding)))["word"].tolist() == words


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("early", [0, 1])
@pytest.mark.filterwarnings("error")
def test_unicode_needs_no_warning_wherever_its_first_accent_is(saved, encoding, early):
    start = "n,word\n" + "1,x\n" * (2**15 - 3) + "12," + "x" * (2 - early)
    assert read_table(saved(f"{start}é\n".encode(encoding)))["word"].iloc[-1].endswith("xé")


def test_rows_that_are_no_data_are_counted(saved):
    table = read(saved("id,a,b\n,kg,cm\nx,1,5\nid,a,b\ny,2,6\n# checked\nz,3,7\nTotal,6,18\n"))
    assert table.lines.tolist() == [3, 5, 7]
    reasons = ["holds units", "repeats the header", "is a comment", "holds totals"]
    assert table.left_out == dict.fromkeys(reasons, 1)


@pytest.mark.parametrize(
    "content",
    [
        "kind,a\nPartial,1\nPartial,2\nTotal,9\n",
        "a,b\nNA,NA\n1,2\n3,4\n",
        "tag,a\n#red,1\n#blue,2\n#red,2\n",
        "0,1,2,Label\n5,6,7,a\n5,6,7,b\n5,6,7,a\n",
        "400.5,402.1,Label\n0.1,0.2,a\n0.3,0.2,b\n0.1,0.4,a\n",
        "word,kind\nred,colour\nlabel,noun\nrun,verb\n",
        "a\n1\n2\n3\n",
    ],
)
def test_data_is_not_taken_for_decoration(saved, content):
    frame = read_table(saved(content))
    assert list(frame) == content.split("\n")[0].split(",")
    assert len(frame) == 3


def test_repeated_and_blank_names_are_made_unique(saved):
    frame = read_table(saved(",a,A,a.1,a\n0,1,2,3,4\n"))
    assert frame.iloc[0].to_dict() == {"Unnamed: 0": 0, "a": 1, "A.2": 2, "a.1": 3, "a.3": 4}


def test_a_column_may_change_after_the_first_block(saved, monkeypatch):
    monkeypatch.setattr(records, "BLOCK", 256)
    frame = read_table(saved("a;b;c\n" + "1;2;3\n" * 200 + "x;1.234;0,5\n;;?\n"))
    assert frame["a"][[0, 200]].tolist() == ["1", "x"]
    assert frame["b"][[0, 200]].tolist() == [2, 1234]
    np.testing.assert_array_equal(frame["c"][199:], [3, 0.5, NAN])


def test_a_workbook_gives_the_sheet_with_the_table(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in (["Title"], [], ["a", "b", "Label"], [1.234, "0,5", "x"], [2, "1,5", "y"]):
        sheet.append(row)
    book.save(path := tmp_path / "book.xlsx")
    assert read_table(path).to_dict("list") == {
        "a": [1.234, 2],
        "b": [0.5, 1.5],
        "Label": ["x", "y"],
    }
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(FedtabError, match="several sheets"):
        read_table(path)


@given(
    st.lists(st.text(' ab,;"\n\r\t', max_size=6).map("x{}y".format), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
)
def test_any_quoted_text_comes_back(tmp_path_factory, cells, delimiter):
    path = tmp_path_factory.mktemp("text") / "table.csv"
    pd.DataFrame({"n": range(len(cells)), "text": cells}).to_csv(
        path, sep=delimiter, index=False, lineterminator="\r\n"
    )
    assert read_table(path)["text"].tolist() == cells


def test_a_name_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~draft.csv").write_text("a,b\n1,2\n")
    assert read_table("~draft.csv").to_numpy().tolist() == [[1, 2]]
