"""A run as a notebook shows it. Notebooks drop styles and scripts, so it has neither."""

from pathlib import Path

from markupsafe import Markup

from fedtab.report.blocks import text
from fedtab.report.wording import Summary, figure, named, verdict
from fedtab.tasks import METRICS

_SOURCES = {"test": "Test rows", "validation": "Validation rows", "server": "Coordinator's rows"}


def display(summary: Summary, folder: Path) -> str:
    scored = {title: found for key, title in _SOURCES.items() if (found := summary["metrics"][key])}
    if earlier := (summary.get("retraining") or {}).get("earlier"):
        scored["Earlier model, test rows"] = earlier["metrics"]
    names = [name for name in METRICS if any(name in found for found in scored.values())]
    header = _row("th", "", *(METRICS[name].name for name in names))
    rows = [
        _row("td", title, *(figure(name, found.get(name)) for name in names))
        for title, found in scored.items()
    ]
    parts = [
        _tag("h4", f"Predicting {named(summary['label'])}"),
        *(_tag("p", line) for line in verdict(summary)),
        _tag("table", Markup().join([header, *rows])) if rows else "",
        _tag("p", f"The full report is {folder / 'report.html'}."),
    ]
    return str(_tag("div", Markup().join(parts)))


def _row(tag: str, *cells: str) -> Markup:
    return _tag("tr", Markup().join(_tag(tag, cell) for cell in cells))


def _tag(name: str, content: str) -> Markup:
    return Markup(f"<{name}>{{}}</{name}>").format(text(content))
