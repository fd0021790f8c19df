"""A summary in plain words and round numbers, for the terminal and the page alike."""

import math
from collections.abc import Sequence
from typing import Any

Summary = dict[str, Any]

METRIC_NAMES = {
    "accuracy": "Right answers",
    "auprc": "Detection score (AUPRC)",
    "rmse": "Typical error (RMSE)",
    "loss": "Loss",
}
ROW_NAMES = {
    "test": "test row",
    "server": "coordinator's validation row",
    "validation": "validation row",
}
_MOST_NAMES, _LONGEST_NAME = 4, 60


def printable(text: str) -> str:
    """Spell out control codes, but for line ends, so that nobody's text can act on a screen."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\n\xa0" else ascii(c)[1:-1] for c in text)


def named(name: str) -> str:
    """A user's name for something, fit to stand in a sentence."""
    short = name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
    return "“" + printable(short).replace("\n", "\\n") + "”"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def which(names: Sequence[str], among: int) -> str:
    """Some of the sites: by name if they are few, else by number."""
    if len(names) == among > 1:
        return "both sites" if among == 2 else f"all {among:,} sites"
    if len(names) > _MOST_NAMES:
        return f"{len(names):,} of the {among:,} sites"
    return listed([named(name) for name in names])


def number(value: float | None, like: float = 0) -> str:
    """About three significant digits, or as many decimals as those give to `like`."""
    if value is None:
        return "—"
    size = abs(like or value)
    if not 1e-4 <= size < 1e12:
        return f"{value:.3g}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(size)))}f}"


def percent(share: float | None, digits: int = 1) -> str:
    """Never rounds to none or all of something that isn't."""
    if share is None:
        return "—"
    step = 10.0**-digits
    if 0 < 100 * share < step:
        return f"<{step:.{digits}f}%"
    return f"{min(100 * share, 100 - step) if share < 1 else 100 * share:.{digits}f}%"


def figure(metric: str, value: float | None) -> str:
    if metric in ("accuracy", "precision", "recall"):
        return percent(value)
    return number(value) if value is None or metric in ("rmse", "mae", "loss") else f"{value:.3f}"


def outcome(summary: Summary) -> str:
    """How good the model is, beside the trivial baseline."""
    headline = summary["headline"]
    if not headline:
        return "No site had enough held-back rows to score the model on, so its quality is unknown."
    metric = headline["metric"]
    value, baseline = figure(metric, headline["value"]), figure(metric, headline["baseline"])
    rows = {
        "test": f"{counted(headline['rows'], 'test row')} that it never saw in training",
        "server": f"the coordinator's {counted(headline['rows'], 'validation row')}",
        "validation": f"the {counted(headline['rows'], 'validation row')} that it was chosen on",
    }[headline["source"]]
    if metric == "accuracy":
        words = (
            f"The model is right on {value} of {rows}. "
            f"Always giving the commonest answer would score {baseline}."
        )
    elif metric == "rmse":
        words = (
            f"The model is typically off by {value} on {rows}. "
            f"Always guessing the average would be off by {baseline}."
        )
    else:
        words = (
            f"At picking out the rare {named(summary['classes'][1])} cases, the model scores "
            f"{value} out of 1 on {rows}. Picking at random would score {baseline}."
        )
        rare = summary["quality"]["classes"].get(summary["classes"][1])
        if rare and rare["precision"] is not None:
            found, right = percent(rare["recall"], 0), percent(rare["precision"], 0)
            words += f" It finds {found} of those cases, and {right} of its alarms are real."
    if (headline["value"] - headline["baseline"]) * (-1 if metric == "rmse" else 1) <= 0:
        words += " The model is no better than guessing."
    return words


def joining(summary: Summary) -> str:
    """Whether the sites did better together than alone; empty if they weren't asked."""
    if not summary["config"]["compare-local"]:
        return ""
    groups: dict[str, list[str]] = {"better": [], "worse": [], "unclear": [], "none": []}
    for name, site in summary["sites"].items():
        groups[site["comparison"]["verdict"] if site["comparison"] else "none"].append(name)
    among = len(summary["sites"])
    better, worse, unclear, none = (which(names, among) for names in groups.values())
    if not (better or worse or unclear):
        return "No site could compare the model with one trained on its own rows alone."
    sentences = [
        better and f"Joining helped {better}.",
        worse and f"Joining did not help {worse}: training alone did better.",
        unclear and f"For {unclear}, there are too few test rows to tell whether joining helped.",
        none and f"There is no comparison for {none}.",
    ]
    if unclear and (better or worse):
        sentences[2] = f"For {unclear}, there are too few test rows to tell."
    return " ".join(filter(None, sentences))


def stopped(summary: Summary) -> str:
    rounds = summary["rounds"]
    return f"The run stopped {f'after round {rounds:,}' if rounds else 'before its first round'}"


def verdict(summary: Summary) -> list[str]:
    """The lines with which a run ends in the terminal: plain text, with no control codes."""
    if summary["status"] != "completed":
        return printable(f"{stopped(summary)}: {summary['error']}").split("\n")
    lines = [outcome(summary), joining(summary)]
    if failures := summary["failures"]:
        sites = counted(len({failure["site"] for failure in failures}), "site")
        lines.append(f"The run carried on despite {counted(len(failures), 'failure')} at {sites}.")
    return [line for line in lines if line]
