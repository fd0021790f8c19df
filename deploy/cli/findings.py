"""The result of `fedtab check`, for a terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedtab.errors import counted, quote

_MOST_ROWS = 60


def print_findings(findings: dict[str, Any]) -> None:
    console = Console(highlight=False)
    sites = list(findings["sites"])
    unlimited = console.options.update_width(10_000)
    while sites:
        # As many sites as fit side by side; the rest follow below.
        fit = 1
        while fit < len(sites) and (
            console.measure(_grid(findings, sites[: fit + 1]), options=unlimited).maximum
            <= console.width
        ):
            fit += 1
        console.print(_grid(findings, sites[:fit]), "")
        sites = sites[fit:]
    left_out = [
        f"column {quote(name)} is left out: {column['left_out']}."
        for name, column in findings["columns"].items()
        if column["left_out"]
    ]
    for kind, style, lines in (
        ("note", "dim", [*left_out, *findings["notes"]]),
        ("warning", "yellow", findings["warnings"]),
        ("error", "red", findings["problems"]),
    ):
        for line in lines:
            console.print(Text.assemble((f"{kind}: ", style), line), soft_wrap=True)
    console.print(Text(_verdict(findings), "bold"), soft_wrap=True)


def _verdict(findings: dict[str, Any]) -> str:
    if not findings["ok"]:
        return "Not ready to train: see the errors above."
    used = sum(bool(column["kind"]) for column in findings["columns"].values())
    rows = sum(site["train_rows"] for site in findings["sites"].values())
    return (
        f"Ready to train: {findings['task']} on {quote(findings['label'])}, "
        f"from {counted(used, 'column')} and {rows:,} training rows."
    )


def _grid(findings: dict[str, Any], sites: Sequence[str]) -> Table:
    """Sites across; rows, labels and columns down."""
    grid = Table(box=None, pad_edge=False)
    grid.add_column(overflow="fold", max_width=30)
    for site in sites:
        grid.add_column(_plain(site), justify="right", overflow="fold")
    counts = [findings["sites"][site] for site in sites]

    def add(name: str, cells: Iterable[str]) -> None:
        grid.add_row(_plain(name), *map(Text, cells))

    def section(title: str, rows: dict[str, list[str]]) -> None:
        if rows:
            grid.add_row(Text(title, "bold"))
        for name in list(rows)[:_MOST_ROWS]:
            add(f"  {name}", rows[name])
        if len(rows) > _MOST_ROWS:
            add(f"  {len(rows) - _MOST_ROWS:,} more in --json", [])

    add("Rows", (f"{site['rows']:,}" for site in counts))
    add("  for training", (f"{site['train_rows']:,}" for site in counts))
    if all(site.get("memory") for site in counts):
        add("Needs memory", (f"{site['memory'] >> 20:,} MB" for site in counts))
    labels = {
        name: [f"{site['labels'][name]:,}" if name in site["labels"] else "-" for site in counts]
        for name in findings["classes"]
    }
    section("Labels", labels)
    columns = {
        name: [_cell(column["sites"].get(site), findings["sites"][site]) for site in sites]
        for name, column in findings["columns"].items()
        if not column["left_out"]
    }
    section("Columns: mean (missing)", columns)
    return grid


def _cell(column: dict[str, Any] | None, site: dict[str, Any]) -> str:
    if column is None:
        return "absent"
    is_number = column["kind"] == "number" and column["mean"] is not None
    shown: str = f"{column['mean']:.4g}" if is_number else column["kind"]
    if not column["missing"] or column["kind"] == "empty":
        return shown
    return f"{shown} ({max(0.01, column['missing'] / site['train_rows']):.0%})"


def _plain(name: str) -> Text:
    return Text(name if name.isprintable() else quote(name))
