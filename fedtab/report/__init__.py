"""report.html: one page that needs no script, file or network, made from the summary alone."""

from datetime import datetime

from markupsafe import Markup

from fedtab.report import (
    charts,
    data,
    joining,
    operations,
    privacy,
    quality,
    retraining,
    training,
    wording,
)
from fedtab.report.blocks import Block, Facts, Paragraph, Section
from fedtab.report.methods import methods
from fedtab.report.page import PAGE
from fedtab.report.wording import Summary, figure, named, number
from fedtab.tasks import METRICS


def render(summary: Summary) -> str:
    """The page for a run at any stage. Sections with nothing to say are left out."""
    is_noisy = summary.get("privacy") and summary["metrics"]["test"]
    scores = privacy.scores(summary) + quality.effects(summary) if is_noisy else None
    sections = [
        Section("joining", "Did joining help?", joining.blocks(summary)),
        Section("quality", "Quality", scores or quality.blocks(summary)),
        Section("retraining", "Retraining", retraining.blocks(summary)),
        Section("outside", "Outside validation", quality.outside(summary)),
        Section("privacy", "Privacy", privacy.blocks(summary)),
        Section("training", "Training", training.blocks(summary)),
        Section("data", "Data", data.blocks(summary)),
        Section("operations", "Operations", operations.blocks(summary)),
        Section("record", "Record", [*_methods(summary), *operations.record(summary)]),
    ]
    completed = summary["status"] == "completed"
    return PAGE.render(
        status=summary["status"],
        started=_moment(summary["started"]),
        title=_title(summary) if completed else wording.stopped(summary),
        outcome=_outcome(summary) if completed else _failure(summary),
        card=_card(summary) if completed else "",
        tiles=_tiles(summary),
        sections=[section for section in sections if section.blocks],
    )


def render_for_site(summary: Summary) -> str:
    """A site's own page on a masked or private run."""
    has_history = summary["history"]["validation"]
    sections = [
        Section("joining", "Did joining help?", joining.blocks(summary)),
        Section("quality", "Quality", quality.blocks(summary)),
        Section("training", "Training", training.blocks(summary) if has_history else []),
    ]
    own = (
        "This page is about this site's rows alone, and was not sent to anyone. "
        "The command “fedtab site audit” tells what was."
    )
    return PAGE.render(
        status=summary["status"],
        started=_moment(summary["finished"]),
        title=f"Predicting {named(summary['label'])} at {named(summary['site'])}",
        outcome=[*_outcome(summary), Paragraph(own)],
        card=_card(summary),
        tiles=[("Run", summary["run_id"])],
        sections=[section for section in sections if section.blocks],
    )


def _methods(summary: Summary) -> list[Block]:
    if summary["status"] != "completed" or "effects" not in summary:
        return []
    note = "The run's folder “paper” has this text, the tables as CSV and the figures as SVG."
    return [Facts("For a paper", [("Methods", methods(summary))], note)]


def _title(summary: Summary) -> str:
    sites = sum(site["rounds"] > 0 for site in summary["sites"].values())
    where = "at one site" if sites == 1 else f"across {sites:,} sites"
    return f"Predicting {named(summary['label'])} {where}"


def _outcome(summary: Summary) -> list[Paragraph]:
    return [Paragraph(line) for line in wording.verdict(summary)]


def _failure(summary: Summary) -> list[Paragraph]:
    again = "resume it from that round" if summary["rounds"] else "try again"
    advice = f"Whoever started the run can fix the cause and {again}."
    return [
        Paragraph(summary["error"], "error"),
        Paragraph(f"There is no finished model. {advice}"),
    ]


def _card(summary: Summary) -> str:
    headline = summary["headline"]
    if not headline:
        return ""
    metric = headline["metric"]
    about = METRICS[metric]
    alone = "This site alone" if "site" in summary else "Each site alone"
    names = {"value": "The shared model", "alone": alone, "baseline": about.baseline}
    names = {key: name for key, name in names.items() if headline[key] is not None}
    full = (max(abs(headline[key]) for key in names) or 1) if about.scale == "error" else 1
    rows = (
        Markup("<p>{}<b>{}</b></p>{}").format(
            name, figure(metric, headline[key]), charts.bar(headline[key] / full, key)
        )
        for key, name in names.items()
    )
    return Markup('<div class="card"><h3>{} <small>{}</small></h3>{}</div>').format(
        about.name, about.gloss, Markup().join(rows)
    )


def _tiles(summary: Summary) -> list[tuple[str, str]]:
    rows = [site["train_rows"] for site in wording.training_sites(summary).values()]
    came = [count for count in rows if count is not None]
    tiles = {
        "Sites": rows and f"{len(came):,}" + (f" of {len(rows):,}" if came != rows else ""),
        "Training rows": came and f"{sum(came):,}",
        "Columns": summary["data"]["columns"] and f"{summary['data']['columns']:,}",
        "Rounds": summary["rounds"] and f"{summary['rounds']:,}",
        "Time": operations.duration(summary["seconds"]),
    }
    if noisy := summary.get("privacy"):
        came = [site for site in summary["sites"].values() if site["not_compared"] != "absent"]
        tiles["Sites"] = rows and f"{len(came):,}" + (
            f" of {len(rows):,}" if len(came) < len(rows) else ""
        )
        count = noisy["count"] and f"about {number(noisy['count']['value'])}"
        tiles |= {f"Training {'people' if noisy['person'] else 'rows'}": count}
        tiles |= {"Epsilon (ε)": f"{noisy['epsilon']:g}"}
    return [(term, value) for term, value in tiles.items() if value]


def _moment(iso: str) -> str:
    try:
        moment = datetime.fromisoformat(iso)
    except ValueError:
        return iso
    return f"{moment.day} {moment:%B %Y, %H:%M} UTC"
