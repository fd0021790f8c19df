"""The section "Data"."""

from collections import Counter
from typing import Any

from markupsafe import Markup

from fedtab.errors import counted
from fedtab.report import charts, evidence
from fedtab.report.blocks import Block, Cell, Paragraph, Table, shaded, text
from fedtab.report.plots import Axis
from fedtab.report.wording import Summary, day, named, number, percent, which

_MOST_CLASSES, _MOST_MISSING = 12, 8


def blocks(summary: Summary) -> list[Block]:
    data = summary["data"]
    if not data["labels"]:
        return []
    tables = [
        _labels(summary) if summary["classes"] else _targets(summary),
        _missing(summary),
        _differences(data["differences"]),
        _left_out(data),
    ]
    absent = [
        "",
        "No cell that the model uses is missing.",
        "No column's average differs much between the sites." if len(data["labels"]) > 1 else "",
        "No column or row was left out.",
    ]
    calm = [words for words, table in zip(absent, tables, strict=True) if table is None]
    intro = Paragraph(" ".join(["The sites described their training rows in totals only.", *calm]))
    tables.append(evidence.table_one(summary.get("population")))
    return [intro, *(table for table in tables if table)]


def _labels(summary: Summary) -> Table:
    labels, names = summary["data"]["labels"], summary["classes"]
    note = (
        "Each class's share of a site's training rows. A dash means none, or too few for the site "
        "to disclose."
    )
    if len(names) > _MOST_CLASSES:
        totals: Counter[str] = Counter()
        for counts in labels.values():
            totals.update(counts)
        note += f" These are the {_MOST_CLASSES} commonest of {len(names):,} classes."
        names = [name for name, _ in totals.most_common(_MOST_CLASSES)]
    rows: list[list[str | Cell]] = []
    for site, counts in labels.items():
        total = summary["sites"][site]["train_rows"]
        shares = [counts[name] / total if name in counts else None for name in names]
        cells = (shaded(percent(share, int(len(names) <= 4)), share) for share in shares)
        rows.append([site, f"{total:,}", *cells])
    return Table(
        f"{named(summary['label'])} at each site", ["Site", "Rows", *names], rows, note, "heat"
    )


def _targets(summary: Summary) -> Table:
    rows = []
    for site, found in summary["data"]["labels"].items():
        count = summary["sites"][site]["train_rows"]
        rows.append([site, f"{count:,}", number(found.get("mean")), number(found.get("std"))])
    header = ("Site", "Rows", "Average", "Spread (standard deviation)")
    return Table(f"{named(summary['label'])} at each site", header, rows)


def _missing(summary: Summary) -> Table | None:
    missing = summary["data"]["missing"]
    columns = list(missing)[:_MOST_MISSING]
    rows: list[list[str | Cell]] = []
    for site in summary["data"]["labels"]:
        shares = [missing[column].get(site) for column in columns]
        rows.append([site, *(shaded(percent(share, 0), share) for share in shares)])
    note = (
        "The share of each column's cells that are empty or unreadable. Such rows are still used."
    )
    if len(missing) > len(columns):
        note += f" These are the {len(columns)} emptiest of {len(missing):,} columns with gaps."
    return Table("Missing cells", ["Site", *columns], rows, note, "heat") if columns else None


def _differences(differences: list[dict[str, Any]]) -> Table | None:
    if not differences:
        return None
    offsets = [
        {site: (mean - one["mean"]) / one["std"] for site, mean in one["sites"].items()}
        for one in differences
    ]
    reach = max(abs(offset) for sites in offsets for offset in sites.values())
    rows: list[list[str | Cell]] = []
    for one, sites in zip(differences, offsets, strict=True):
        name = text(one["column"])
        if one["category"] is not None:
            name += Markup(" <small>is {}</small>").format(named(one["category"]))
        low, high = (
            Cell(Markup("{}<small>{}</small>").format(_mean(one, site), text(site)), "wrap")
            for site in (min(sites, key=sites.__getitem__), max(sites, key=sites.__getitem__))
        )
        rows.append([name, low, high, Cell(charts.dots(Axis(-reach, reach, ()), sites), "drawn")])
    return Table(
        "Columns that differ most between sites",
        (
            "Column",
            "Lowest site",
            "Highest site",
            Markup('<span class="ends"><span>← lower</span> <span>higher →</span></span>'),
        ),
        rows,
        "Each dot is a site's average, and the line is everyone's. A wide gap can be real, or can "
        "mean that a site uses another unit, or writes 0 for “unknown”.",
        "stack spread",
    )


def _mean(difference: dict[str, Any], site: str) -> str:
    mean = difference["sites"][site]
    if difference["kind"] == "category":
        return percent(mean, 0) if mean else "few or none"
    return day(mean) if difference["kind"] == "date" else number(mean)


def _left_out(data: dict[str, Any]) -> Table | None:
    rows = [(f"Column {named(name)}", why) for name, why in data["columns_left_out"].items()]
    by_reason: dict[str, dict[str, int]] = {}
    for site, reasons in data["rows_left_out"].items():
        for why, count in reasons.items():
            by_reason.setdefault(why, {})[site] = count
    for why, sites in by_reason.items():
        where = which(list(sites), len(data["labels"]))
        rows.append((f"{counted(sum(sites.values()), 'row')} at {where}", why))
    return Table("Left out", ("What", "Why"), rows, style="prose") if rows else None
