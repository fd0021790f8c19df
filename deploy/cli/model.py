"""Commands on a finished model: predict, evaluate and export."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from deploy.cli.options import Config, File, Json, MappingFile, about_file, overrides
from deploy.cli.predictions import print_predictions
from deploy.cli.progress import display, say, tell
from fedtab.base.extras import require_extra
from fedtab.data.encoding import inputs
from fedtab.data.selection import selected
from fedtab.errors import UsageError, printable, quote
from fedtab.prediction import Model, load
from fedtab.report import figures, paper, wording
from fedtab.report.wording import digits
from fedtab.tables.layout import mapping_beside
from fedtab.tables.mapping import read_mapping
from fedtab.tables.table import Table
from fedtab.tasks import METRICS
from fedtab.tasks.labelled import labelled
from fedtab.tasks.task import Scoring

Run = Annotated[Path, typer.Argument(help="A run folder.", show_default=False)]


def predict(
    run: Run,
    file: File,
    mapping: MappingFile = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add the three columns that weigh most in each row.")
    ] = False,
    times: Annotated[
        str | None, typer.Option(metavar="365,1825", help="For survival: when to give its chance.")
    ] = None,
) -> None:
    model = load(run)
    asked = None
    if times is not None or model.task.has_event:
        asked, warnings = model.checked_times(None if times is None else times.split(","))
        say("warning", warnings)
    print_predictions(model, inputs(_rows(model, file, mapping), model.schema), asked, explain)


def evaluate(
    run: Run,
    file: Annotated[
        Path | None, typer.Argument(help="A CSV, Parquet or Excel file.", show_default=False)
    ] = None,
    as_json: Json = False,
    mapping: MappingFile = None,
    on: Annotated[
        str | None, typer.Option(metavar="CONNECTION", help="Score at a deployment's sites.")
    ] = None,
    config: Config = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="With --on: for tables and figures.")
    ] = None,
) -> None:
    if file is not None and not (on or config or out):
        found = _evaluate_here(load(run), file, mapping)
    elif on is not None and not (file or mapping):
        from deploy.runs.evaluation import evaluate_on
        from serverapp.storage.checkpoint import require_unused

        if out:
            require_unused(out)
        with display() as show:
            found = evaluate_on(on, run, overrides(config), show)
        if out:
            paper.write_outside(found, out)
    else:
        raise UsageError("give either a file, or --on CONNECTION. -c and --out go with --on.")
    print(json.dumps(found, indent=2) if as_json else "\n".join(_lines(found)))


def export(
    run: Run,
    onnx: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")],
) -> None:
    model = load(run)
    require_extra("onnx", "--onnx", "onnx", "onnxruntime", "tf2onnx")
    if onnx.suffix.lower() != ".onnx" and onnx.exists():
        raise UsageError(f"{quote(onnx)} exists, and is no .onnx file. Name another.")
    from fedtab.onnx_export import write_onnx

    tell(f"Wrote {onnx}. {write_onnx(model, onnx)}")


def _evaluate_here(model: Model, file: Path, mapping: Path | None) -> dict[str, Any]:
    table, task = _rows(model, file, mapping, select=True), model.task
    with about_file(file):
        rows = labelled(table, model.schema, model.person)
    if rows.left_out:
        say("warning", [f"rows left out for a missing or unknown label: {rows.left_out:,}."])
    scores = task.score(rows.y, model.outputs(rows.x), Scoring(model.threshold, people=rows.people))
    metrics, estimates = (task.metrics(scores), task.estimates(scores)) if scores else ({}, {})
    counts = {"format_version": 1, "rows": len(rows), "left_out": rows.left_out}
    return figures.strict(counts | metrics | {"estimates": figures.plain(estimates)})


def _lines(found: dict[str, Any]) -> list[str]:
    estimates = found["estimates"]
    values = {name: found[name] for name in METRICS if found.get(name) is not None}
    values |= {name: one["value"] for name, one in estimates.items()}
    width = max([8, *map(len, values)]) + 2
    lines = [f"{'rows':<{width}}{found['rows']:,}"] if values else []
    for name, value in values.items():
        one = estimates.get(name)
        interval = f"95% CI {digits(one['low'])} to {digits(one['high'])}" if one else ""
        lines.append(f"{name:<{width}}{digits(value):<10}{interval}".rstrip())
    for name, site in found.get("sites", {}).items():
        lines.append(printable(f"site {quote(name)}: {wording.at_outside_site(site)}"))
    return lines


def _rows(model: Model, file: Path, mapping: Path | None, select: bool = False) -> Table:
    local = read_mapping(mapping or mapping_beside(file))
    with about_file(file):
        table = model.reader.read(file, local)
        table = selected(table, model.reader.study) if select else table
        say("warning", table.all_warnings(columns=False))
        table, warnings = model.reader.checked(table)
        say("warning", warnings)
    return table
