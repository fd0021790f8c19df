"""Predictions as CSV on standard output."""

import csv
import io
import math
import os
import re
import sys

from fedtab.base.arrays import Floats
from fedtab.errors import quote_some
from fedtab.prediction import Model

# What a spreadsheet would compute. It leaves a signed number or a bare sign alone.
_FORMULA = re.compile(r"[=@].|[+-](?![\d.]+(e[+-]?\d+)?$|[+-]*$)")


def print_predictions(model: Model, outputs: Floats) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    classes, found = model.schema.classes, model.task.predictions(outputs, model.threshold)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    try:
        writer.writerow(["prediction", *(f"p_{name}" for name in classes)])
        if classes:
            names = _as_text(classes)
            for index, row in zip(found, outputs, strict=True):
                writer.writerow([names[index], *(f"{p:.7g}" for p in row.tolist())])
        else:
            # The network's precision is a share of the target's spread, whatever its offset.
            decimals = 6 - math.floor(math.log10(model.schema.target_std))
            writer.writerows([round(y, decimals)] for y in found.tolist())
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has had enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _as_text(classes: tuple[str, ...]) -> list[str]:
    if formulas := [name for name in classes if _FORMULA.match(name)]:
        print(
            f"note: a spreadsheet would run {quote_some(formulas)} as a formula, "
            "so such a prediction starts with an apostrophe.",
            file=sys.stderr,
        )
    return [f"'{name}" if name in formulas else name for name in classes]
