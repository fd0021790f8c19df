"""Synthetic tables, the styles in which people save them, and sites that hold them."""

import csv
import gzip
import unicodedata

import numpy as np
import pandas as pd

from clientapp.data.table import SiteTable
from fedtab.base import codec
from fedtab.data.new_rows import RowReader
from fedtab.data.profile import Habits, Profile
from fedtab.data.study import parse_study
from fedtab.protocol.policy import Policy
from fedtab.tasks import TASKS
from fedtab.training.config import RunConfig
from fedtab.training.design import with_study
from serverapp.schema.agreement import agree
from serverapp.schema.check import check


def patients(rows=120, seed=0):
    """One column of each kind."""
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": random.integers(18, 90, rows),
            "income": random.lognormal(9, 1, rows).round(2),
            "ratio": np.where(
                np.arange(rows) % 9 == 4, np.nan, random.uniform(0, 3, rows).round(3)
            ),
            "change": random.normal(0, 20, rows).round(1),
            "city": random.choice(["Zürich", "São Paulo", "Rome, IT"], rows),
            "seen": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(random.integers(0, 700, rows), "D"),
            "smoker": random.random(rows) < 0.4,
            "Label": random.choice(["yes", "no"], rows),
        }
    )


def _text(frame, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)


def _income(frame, grouping, decimal="."):
    marks = str.maketrans({",": grouping, ".": decimal})
    return frame.assign(income=[f"{value:,.2f}".translate(marks) for value in frame.income])


def _padded(frame):
    rows = csv.reader(_text(frame).splitlines())
    return "\n".join(", ".join(f'"{c}" ' if "," in c else f" {c} " for c in row) for row in rows)


TEXT_STYLES = {
    "semicolons": lambda f: _text(f, sep=";"),
    "tabs": lambda f: _text(f, sep="\t"),
    "pipes": lambda f: _text(f, sep="|"),
    "sep line": lambda f: "sep=;\n" + _text(f, sep=";"),
    "decimal commas": lambda f: _text(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: _text(f, decimal=","),
    "thousands commas": lambda f: _text(_income(f, ",")),
    "thousands points": lambda f: _text(_income(f, ".", ","), sep=";", decimal=","),
    "thousands spaces": lambda f: _text(_income(f, "\u202f", ","), sep=";", decimal=","),
    "thousands apostrophes": lambda f: _text(_income(f, "\u2019"), sep=";"),
    "currency": lambda f: _text(f.assign(income=[f"${v:,.2f}" for v in f.income])),
    "brackets": lambda f: _text(f.assign(change=[f"({-v})" if v < 0 else v for v in f.change])),
    "exponents": lambda f: _text(f, float_format="%.9E"),
    "whole with point": lambda f: _text(f.astype({"age": float})),
    "BOM": lambda f: _text(f).encode("utf-8-sig"),
    "UTF-16": lambda f: _text(f, sep="\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without BOM": lambda f: _text(f).encode("utf-16-be"),
    "Windows": lambda f: _text(f).replace("\n", "\r\n").encode("cp1252"),
    "decomposed accents": lambda f: unicodedata.normalize("NFD", _text(f)),
    "CR": lambda f: _text(f).replace("\n", "\r"),
    "no last line end": lambda f: _text(f).rstrip(),
    "all quoted": lambda f: _text(f, quoting=csv.QUOTE_ALL),
    "padded": _padded,
    "title": lambda f: "Export of 2024, final\n\n" + _text(f),
    "padded title": lambda f: "Export,,,,,,,\n,,,,,,,\nPerson,,Lab,,,,,\n" + _text(f),
    "comments": lambda f: "# Exported: 2024-01-02\n# Source: ward 3\n" + _text(f),
    "code fence": lambda f: f"```csv\n{_text(f)}```\n",
    "empty rows": lambda f: _text(f).replace("\n", "\n\n  \n", 3) + ",,,,,,,\n\n",
    "empty margins": lambda f: "".join(f",{line},,\n" for line in _text(f).splitlines()),
    "separator after data": lambda f: _text(f).replace("\n", ",\n").replace(",\n", "\n", 1),
    "question marks": lambda f: _text(f, na_rep="?"),
    "NA": lambda f: _text(f, na_rep="NA"),
    "dashes": lambda f: _text(f, na_rep="-"),
    "day first": lambda f: _text(f, date_format="%d/%m/%Y"),
    "month first": lambda f: _text(f, date_format="%m/%d/%y"),
    "dates with points": lambda f: _text(f, date_format="%d.%m.%Y"),
    "month names": lambda f: _text(f, date_format="%b %d, %Y"),
    "gzip": lambda f: gzip.compress(_text(f).encode()),
}
STYLES = [*TEXT_STYLES, "Parquet", "Excel"]


def save(frame, path, style=None):
    """Write a frame, or text or bytes as they are."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if style == "Parquet":
        frame.to_parquet(path := path.with_suffix(".parquet"))
    elif style == "Excel":
        frame.to_excel(path := path.with_suffix(".xlsx"), index=False)
    else:
        content = TEXT_STYLES.get(style, _text)(frame) if isinstance(frame, pd.DataFrame) else frame
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


class Sites:
    """Sites in this process, named a, b, c and so on. Profiles pass through the codec."""

    def __init__(
        self, folder, *frames, styles=None, policy=None, study="", mappings=(), **settings
    ):
        self.study = parse_study(study, "study.toml", TASKS)
        self.run_config = with_study(RunConfig(**settings), self.study, ())
        self.config = self.run_config.table_under(self.study)
        for name, mapping in zip("abcdefgh", mappings, strict=False):
            save(mapping, folder / "client_data" / f"{name}.toml")
        self.tables = {}
        for index, frame in enumerate(frames):
            name = chr(ord("a") + index) if len(frames) <= 26 else f"s{index:02}"
            path = save(frame, folder / "client_data" / f"{name}.csv", styles and styles[index])
            self.tables[name] = SiteTable(path, policy or Policy())

    @property
    def profiles(self):
        sent = {
            name: codec.encode(table.profile(self.config)) for name, table in self.tables.items()
        }
        return {name: codec.decode(Profile, parts) for name, parts in sent.items()}

    def schema(self, server_data=None):
        return agree(self.profiles, self.config, server_data)[0]

    def log(self, server_data=None):
        return "\n".join(map(str, agree(self.profiles, self.config, server_data)[1]))

    def splits(self, site):
        return self.tables[site].split(self.config, self.schema())

    def findings(self):
        return self.checked().findings

    def checked(self):
        return check(self.profiles, {}, self.run_config, self.study)

    def warnings(self):
        return "\n".join(self.findings()["warnings"])

    def reader(self):
        return RowReader(self.schema(), self.study, Habits.of(self.profiles.values()))


def visits(people=250, rows=8, seed=0, ids=None, name="record"):
    """Each person has traits of their own, and a label that is a coin's toss."""
    random = np.random.default_rng(seed)
    ids = ids or [f"MRN-{n}" for n in random.choice(9 * 10**5, people, replace=False) + 10**5]

    def each(values):
        return np.repeat(values, rows)

    traits = {
        trait: (each(random.normal(100, 15, people)) + random.normal(0, 0.3, people * rows)).round(
            1
        )
        for trait in ("height", "chol", "sbp", "hb", "ldl", "pulse")
    }
    return pd.DataFrame({name: each(ids), **traits, "Label": each(random.integers(2, size=people))})
