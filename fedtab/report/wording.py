"""A summary in plain words and round numbers, for the terminal and the page alike."""

import math
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from typing import Any

from fedtab.errors import counted, printable
from fedtab.tasks import METRICS, TASKS

Summary = dict[str, Any]

_MOST_NAMES, _LONGEST_NAME = 4, 60


def named(name: str) -> str:
    """A user's name for something, fit to stand in a sentence."""
    short = name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
    return "“" + printable(short).replace("\n", "\\n") + "”"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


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
    if (scale := METRICS[metric].scale) == "share":
        return percent(value)
    return number(value) if value is None or scale == "error" else f"{value:.3f}"


def with_interval(metric: str, one: dict[str, float]) -> tuple[str, ...]:
    return tuple(figure(metric, one[key]) for key in ("value", "low", "high"))


def sign(value: float) -> str:
    return "+" if value > 0 else "\N{MINUS SIGN}" if value < 0 else ""


def signed(value: float, like: float) -> str:
    return sign(value) + number(abs(value), like)


def makeup(trees: Summary) -> str:
    """Of a model that was trained with trees."""
    count, share = counted(trees["count"], "tree"), trees["share"]
    if share in (0, 1):
        return f"The model is {count if share else 'the network'} alone."
    return (
        f"The model gives {share:.0%} of its weight to {count}, and {1 - share:.0%} to the "
        "network, as the validation rows suggested."
    )


def training_sites(summary: Summary) -> dict[str, Any]:
    return {name: site for name, site in summary["sites"].items() if not site.get("held_out")}


def glossed(metrics: Iterable[str]) -> str:
    return " ".join(f"{METRICS[key].name} is {METRICS[key].gloss}." for key in metrics)


def outcome(summary: Summary) -> str:
    """How good the model is, beside the trivial baseline."""
    headline = summary["headline"]
    if not headline:
        if _lost_test_scores(summary):
            return "The model's quality is unknown."
        who = "This site had too few" if "site" in summary else "No site had enough"
        return f"{who} held-back rows to score the model on, so its quality is unknown."
    metric = headline["metric"]
    value, baseline = figure(metric, headline["value"]), figure(metric, headline["baseline"])
    tested = [site for site in training_sites(summary).values() if site["test_rows"]]
    people = sum(site.get("test_people") or site["test_rows"] for site in tested)
    whose = f" of {people:,} people" if any(site.get("test_people") for site in tested) else ""
    rows = {
        "test": f"{counted(headline['rows'], 'test row')}{whose} that it never saw in training",
        "server": f"the coordinator's {counted(headline['rows'], 'validation row')}",
        "validation": f"the {counted(headline['rows'], 'validation row')} that it was chosen on",
    }[headline["source"]]
    if (privacy := summary.get("privacy")) and headline["source"] == "test":
        unit = "people" if privacy["person"] else "rows"
        rows = f"about {headline['rows']:,} test {unit} that it never saw in training"
        low, high = (figure(metric, end) for end in privacy["intervals"][metric])
        rows += f" (without the privacy noise, likely {low} to {high})"
    if headline.get("low") is not None:
        rows += " (95% interval {1} to {2})".format(*with_interval(metric, headline))
    about, subject = METRICS[metric], "The model"
    if metric == "auprc":
        subject = f"At picking out the rare {named(summary['classes'][1])} cases, the model"
    claim = f"has {about.name} {value} ({about.gloss}) on"
    if about.scale == "share":
        claim = f"is right on {value} of"
    if (summary.get("retraining") or {}).get("warnings"):
        rows = rows.replace(" that it never saw in training", "")
    words = f"{subject} {claim} {rows}. {about.baseline} would score {baseline}."
    rare = metric == "auprc" and summary["quality"]["classes"].get(summary["classes"][1])
    if rare and rare["precision"] is not None:
        words += (
            f" It finds {percent(rare['recall'], 0)} of those cases (sensitivity), and "
            f"{percent(rare['precision'], 0)} of its alarms are real (precision, or PPV)."
        )
    if about.gain(headline["value"], headline["baseline"]) <= 0:
        words += " The model is no better than guessing."
    return words


def earlier(summary: Summary) -> str:
    """How the model that the run started from does."""
    if not (found := summary.get("retraining")):
        return ""
    metric, scores = (summary["headline"] or {}).get("metric", ""), found["earlier"]
    if not (scores and metric in scores["metrics"]):
        return "The earlier model has no score on these test rows."
    value = figure(metric, scores["metrics"][metric])
    doubt = " It may have trained on some of them: see the warnings." if found["warnings"] else ""
    return f"On the same rows, the earlier model has {METRICS[metric].name} {value}.{doubt}"


def target(summary: Summary) -> str:
    """What came of `target-sensitivity` or `target-precision`."""
    if not (wanted := summary.get("threshold_target")):
        return ""
    aim = f"a {wanted['metric']} of {percent(wanted['value'])}"
    threshold = f"The threshold, {number(summary['threshold'] or 0.5)},"
    words = f"{threshold} was chosen for {aim} on the validation rows."
    if not wanted["met"]:
        words = f"{threshold} misses {aim}: too few validation rows are positive, or none reach it."
    name = "ppv" if wanted["metric"] == "precision" else "sensitivity"
    if (found := summary["estimates"].get(name)) and summary["headline"]["source"] == "test":
        words += " On test rows it gives {} (95% interval {} to {}).".format(
            *with_interval(name, found)
        )
    return words


def joining(summary: Summary) -> str:
    """Whether the sites did better together than alone; empty if they weren't asked."""
    if not summary["config"]["compare-local"]:
        return ""
    if summary.get("joining"):
        return _overall_gain(summary)
    groups: dict[str, list[str]] = {"better": [], "worse": [], "unclear": [], "none": []}
    for name, site in training_sites(summary).items():
        groups[site["comparison"]["verdict"] if site["comparison"] else "none"].append(name)
    among = len(training_sites(summary))
    better, worse, unclear, none = (which(names, among) for names in groups.values())
    if not (better or worse or unclear):
        if any(site["not_compared"] == "withheld" for site in summary["sites"].values()):
            return "Whether joining helped is in each site's own report."
        who = "This site couldn't" if "site" in summary else "No site could"
        return f"{who} compare the model with one trained on its own rows alone."
    sentences = [
        better and f"Joining helped {better}.",
        worse and f"Joining did not help {worse}: training alone did better.",
        unclear and f"For {unclear}, there are too few test rows to tell whether joining helped.",
        none and f"There is no comparison for {none}.",
    ]
    if unclear and (better or worse):
        sentences[2] = f"For {unclear}, there are too few test rows to tell."
    return " ".join(filter(None, sentences))


def _overall_gain(summary: Summary) -> str:
    found, loss = summary["joining"], TASKS[summary["task"]].loss_name
    opening = {
        "better": "Joining helped",
        "worse": "Joining did not help, and training alone did better",
        "unclear": "It is unclear whether joining helped",
    }[found["verdict"]]
    like = 5 * (found["high"] - found["low"])
    gain, low, high = (signed(found[key], like) for key in ("gain", "low", "high"))
    words = f"{opening}: the gain in {loss} is {gain} (95% interval {low} to {high})."
    if found["verdict"] == "better" != found["own_cases"]["verdict"]:
        words += " That counts classes which a site rarely or never had."
    if len(sites := found["sites"]) > 1:
        for verdict, way in (("better", "gained"), ("worse", "did better alone")):
            if names := [name for name, site in sites.items() if site["verdict"] == verdict]:
                who = which(names, len(training_sites(summary)))
                words += f" {who[0].upper()}{who[1:]} clearly {way}."
    return words


def at_outside_site(site: dict[str, Any]) -> str:
    rows = counted(site["rows"], "test row" if site["rows_are"] == "test" else "row")
    if (name := site["metric"]) not in site["estimates"]:
        return f"{rows}, and no score that may leave the site"
    value, low, high = with_interval(name, site["estimates"][name])
    return f"{METRICS[name].name} {value} on {rows} (95% interval {low} to {high})"


def outside(summary: Summary) -> str:
    found = summary.get("outside") or {"sites": {}}
    sites, headline = found["sites"], found.get("headline")
    lines = [f"at {named(name)}: {at_outside_site(site)}" for name, site in sites.items()]
    if len(sites) > 1 and headline and all(site["in_total"] for site in sites.values()):
        total = found | {"metric": headline["metric"], "rows_are": "all"}
        where = which(list(sites), len(summary["sites"]))
        lines = [f"at {where}: {at_outside_site(total)}"]
    held_out = (name for name, site in summary["sites"].items() if site.get("held_out"))
    lines += [f"at {named(name)}: no answer came" for name in held_out if name not in sites]
    return f"Outside validation {'; '.join(lines)}." if lines else ""


def stopped(summary: Summary) -> str:
    rounds = summary["rounds"]
    return f"The run stopped {f'after round {rounds:,}' if rounds else 'before its first round'}"


def verdict(summary: Summary) -> list[str]:
    """The lines with which a run ends in the terminal: plain text, with no control codes."""
    if summary["status"] != "completed":
        return printable(f"{stopped(summary)}: {summary['error']}").split("\n")
    lines = [
        outcome(summary),
        target(summary),
        earlier(summary),
        outside(summary),
        joining(summary),
    ]
    if privacy := summary.get("privacy"):
        drawn = summary["study"]["drawn_from_rows"]
        lines.append(
            f"The run is differentially private for each {privacy['unit']}, with epsilon "
            f"{privacy['epsilon']:g} and delta {privacy['delta']:g}."
            + (" That doesn't cover the study, which was drafted from rows." if drawn else "")
        )
        if _lost_test_scores(summary):
            lines.append(
                "There are no test scores: their budget went on a sum that a site dropped out of. "
                "If the sites are still up, a resume can complete that sum at no cost."
            )
    elif _lost_test_scores(summary):
        lines.append(
            "There is no total of the test scores: a site dropped out of that sum, and a second "
            "one without it would give its scores away. Each site's own report has its scores."
        )
    if failures := summary.get("failures"):
        sites = counted(len({failure["site"] for failure in failures}), "site")
        lines.append(f"The run carried on despite {counted(len(failures), 'failure')} at {sites}.")
    return [line for line in lines if line]


def _lost_test_scores(summary: Summary) -> bool:
    if summary.get("privacy"):
        return not summary["metrics"]["test"]
    return bool((masking := summary.get("secure_aggregation")) and masking["test_scores_lost"])


def digits(value: float) -> str:
    """For a terminal's tables."""
    return f"{value:.4g}" if abs(value) < 1000 else f"{value:,.0f}"


def day(days: float) -> str:
    """Since 1970."""
    is_date = -700_000 < days < 2_900_000
    return str(date(1970, 1, 1) + timedelta(days)) if is_date else number(days)
