"""The run's log, which Flower streams to whoever submitted the run."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from serverapp.record import Round

# `fedtab run` and `fedtab check --on` read these lines.
ERROR, FOLDER, FINDINGS = "error: ", "Run folder: ", "Findings: "
ROUND_LINE = re.compile(r"round (\d+)/(\d+): ")
_SHOWN = ("loss", "accuracy", "auroc", "rmse", "r2")


def say(text: str) -> None:
    """Some of the text comes from sites, so control characters are escaped."""
    escaped = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    print(escaped + "\n", end="", flush=True)


def round_line(done: "Round", most_rounds: int, sites: int) -> str:
    parts = [f"{len(done.sites)} of {sites} sites, {done.seconds:.2f} s"]
    for rows, metrics in (("validation", done.metrics), ("val.csv", done.server_metrics)):
        if shown := [f"{name} {metrics[name]:.4f}" for name in _SHOWN if name in metrics]:
            parts.append(f"{rows} {' '.join(shown)}")
    return f"round {done.number}/{most_rounds}: {' | '.join(parts)}"
