"""The section "Retraining", and what the log says of it."""

from collections.abc import Iterator

from fedtab.errors import counted
from fedtab.report.blocks import Block, Paragraph, Table
from fedtab.report.wording import Summary, day, figure, listed, named, number, percent
from fedtab.tasks import METRICS

_MOST_NAMES = 6
_MEASURES = {"date": "mean", "missing": "share of missing cells", "spread": "standard deviation"}


def blocks(summary: Summary) -> list[Block]:
    if not (found := summary.get("retraining")):
        return []
    said = " ".join(changes(found))
    parts: list[Block] = [Paragraph(said), *(Paragraph(w, "error") for w in found["warnings"])]
    if earlier := found["earlier"]:
        rows = [
            (METRICS[name].name, figure(name, earlier["metrics"].get(name)), figure(name, value))
            for name, value in summary["metrics"]["test"].items()
        ]
        note = f"On the same {counted(earlier['rows'], 'test row')}."
        parts.append(
            Table("Before and after", ("Metric", "Earlier model", "This model"), rows, note)
        )
    if drift := found["drift"]:
        header = "Column", "What changed", "Where", "Earlier", "Now"
        note = "Each column's largest change in the training rows, if it is beyond chance."
        parts.append(Table("Drift", header, [_drift(one) for one in drift], note))
    return parts


def changes(found: Summary) -> Iterator[str]:
    seen, new = (sum(site[key] for site in found["sites"].values()) for key in ("seen", "new"))
    yield (
        f"Training starts from the model of run {found['run_id']}. The sites know "
        f"{counted(seen, 'row')} from before, and {new:,} they don't."
    )
    novel = found["new"]
    categories = [
        f"{named(value)} in {named(column)}"
        for column, values in novel["categories"].items()
        for value in values
    ]
    kinds = (
        ("columns", [*map(named, novel["columns"])], "are added to the model", "are left out"),
        ("categories", categories, "get inputs of their own", 'count as "other"'),
        ("classes", [*map(named, novel["classes"])], "are added to the model", "are left out"),
    )
    for kind, names, used, unused in kinds:
        fate = used if novel["are_used"] else f"{unused}, since your own model keeps its shape"
        yield f"New {kind} {fate}: {_some(names)}." if names else f"There are no new {kind}."
    drifted = [named(one["column"]) for one in found["drift"]]
    yield f"These have drifted: {_some(drifted)}." if drifted else "No column has drifted."


def _some(names: list[str]) -> str:
    rest = len(names) - _MOST_NAMES
    return listed([*names[:_MOST_NAMES], *([f"{rest:,} more"] if rest > 0 else [])])


def _drift(one: Summary) -> list[str]:
    def shown(value: float) -> str:
        if one["measure"] == "date":
            return day(value)
        return percent(value) if one["measure"] in ("share", "missing") else number(value)

    what: str = _MEASURES.get(one["measure"]) or one["measure"]
    what += f" of {named(one['category'])}" if one["category"] else ""
    return [one["column"], what, one["site"] or "all sites", shown(one["then"]), shown(one["now"])]
