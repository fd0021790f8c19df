"""`fedtab compare`: runs side by side."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from deploy.cli.options import Json
from deploy.cli.progress import say
from fedtab.errors import FedtabError, UsageError, named_sites, printable, quote
from fedtab.prediction import read_summary
from fedtab.report.wording import Summary, digits, training_sites
from fedtab.tasks import METRICS
from fedtab.training.config import RunConfig, config_values
from serverapp.storage.checkpoint import Checkpoints
from serverapp.summary import summarise

_PLACES = ("out", "resume", "study")


def compare(
    runs: Annotated[list[Path], typer.Argument(help="Two or more run folders.")],
    as_json: Json = False,
) -> None:
    summaries = {str(run): _summary(run) for run in runs}
    if len(summaries) < 2:
        raise UsageError("give two or more different run folders.")
    found = compared(summaries)
    print(json.dumps(found, indent=2) if as_json else "\n".join(_lines(found)))
    say("warning", found["warnings"])


def compared(runs: dict[str, Summary]) -> dict[str, Any]:
    """Each figure and each setting is a list, with an entry for each run."""
    summaries = [*runs.values()]
    figures = _columns([_figures(one) for one in summaries])
    settings = _columns([_settings(one) for one in summaries])
    doubts = [*_doubts(runs)]
    return {
        "format_version": 1,
        "runs": [*runs],
        "figures": figures,
        "estimates": _columns([_of_test(one, "estimates") or {} for one in summaries]),
        "settings": {key: each for key, each in settings.items() if each != each[:1] * len(each)},
        "same_test_rows": not doubts,
        "warnings": doubts,
    }


def _summary(run: Path) -> Summary:
    """An earlier release's summary doesn't tell its test rows, but its checkpoint does."""
    if not (run / "summary.json").exists():
        raise UsageError(f"{quote(run)} is not a run folder: it has no summary.json.")
    summary = read_summary(run)
    if "retraining" not in summary and Checkpoints(run).exist():
        return summarise(Checkpoints(run).load())
    if not summary.keys() >= {"status", "config", "metrics", "sites", "headline"}:
        raise FedtabError(f"{quote(run)} has no figures. Is it a site's copy of the model?")
    return summary


def _of_test(summary: Summary, key: str) -> Any:
    return summary.get(key) if (summary["headline"] or {}).get("source") == "test" else None


def _figures(summary: Summary) -> dict[str, Any]:
    sites = [site for site in training_sites(summary).values() if site["rounds"]]
    return {
        "status": summary["status"],
        **summary["metrics"]["test"],
        "test_rows": (_of_test(summary, "headline") or {}).get("rows"),
        "train_rows": sum(site["train_rows"] or 0 for site in sites) or None,
        "sites": len(sites),
        **{key: summary.get(key) for key in ("threshold", "rounds", "best_round", "seconds")},
    }


def _settings(summary: Summary) -> dict[str, Any]:
    config = config_values(RunConfig()) | summary["config"]
    return {key: value for key, value in config.items() if key not in _PLACES} | {
        "study": (summary.get("study") or {}).get("digest", "")[:12],
        "code": summary.get("code_digest", "")[:12],
    }


def _columns(runs: list[dict[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for run in runs for name in run if run[name] is not None)
    return {name: [run.get(name) for run in runs] for name in names}


def _doubts(runs: dict[str, Summary]) -> Iterator[str]:
    tested = {}
    for name, summary in runs.items():
        if not summary["metrics"]["test"]:
            yield f"{quote(name)} has no test scores."
        elif summary.get("privacy"):
            yield f"{quote(name)} is private: its scores are noisy, and its test rows are unknown."
        else:
            sites = training_sites(summary).items()
            tested[name] = {
                s: (v.get("split_id"), v["test_rows"]) for s, v in sites if v["test_rows"]
            }
        if (summary.get("retraining") or {}).get("warnings"):
            yield f"{quote(name)} may have been tested on rows that trained its earlier model."
    first, *others = [*tested] or [""]
    for other in others:
        a, b = tested[first], tested[other]
        sites_ = sorted(s for s in {*a, *b} if a.get(s) != b.get(s) or not a[s][0])
        if sites_:
            is_sure = any(s not in a or s not in b or a[s][1] != b[s][1] for s in sites_)
            yield (
                f"the test rows of {quote(first)} and {quote(other)} "
                f"{'differ' if is_sure else 'may differ'} at {named_sites(sites_)}: the table, the "
                "label or the split is another. A difference in the figures may be due to that."
            )


def _lines(found: dict[str, Any]) -> Iterator[str]:
    def shown(value: Any) -> str:
        if isinstance(value, float):
            return digits(value)
        return "-" if value is None else f"{value:,}" if isinstance(value, int) else value

    rows = [["", *found["runs"]]]
    for name, values in found["figures"].items():
        estimates = found["estimates"].get(name, [None] * len(values))
        cells = [
            shown(value) + (f" ({shown(one['low'])} to {shown(one['high'])})" if one else "")
            for value, one in zip(values, estimates, strict=True)
        ]
        rows.append([f"test {name}" if name in METRICS else name.replace("_", " "), *cells])
    settings = [
        [key, *(json.dumps(value, ensure_ascii=False) for value in values)]
        for key, values in found["settings"].items()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, *settings, strict=True)]

    def line(row: list[str]) -> str:
        return printable("   ".join(map(str.ljust, row, widths)).rstrip())

    yield from map(line, rows)
    yield "\nSettings that differ" if settings else "\nThe settings are the same."
    yield from map(line, settings)
