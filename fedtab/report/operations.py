"""The sections "Operations" and "Record"."""

from markupsafe import Markup

from fedtab.errors import counted
from fedtab.report import charts
from fedtab.report.blocks import Block, Cell, Facts, Paragraph, Table
from fedtab.report.wording import Summary, listed, number, training_sites, which

_MOST_FAILURES, _MOST_ROUNDS_NAMED = 200, 8
_NOT_SHOWN = ("out", "resume", "init-from", "study", "server-data", "check-only")
_STRIPS = "Each strip runs through the rounds. Red marks a failure, and grey a round missed."
_UNPROTECTED = (
    "No table was sent, but this run had no secure aggregation, and so trusted the coordinator. It "
    "received the following from each site apart, and model updates can give whole rows away."
)
_PRIVATE = "No table was sent, and nothing that rests on rows left without noise."
_PROTECTED = (
    "No table was sent. Of what is masked, the coordinator could read only the sum over the sites. "
    "Sums still carry traces of the rows, so anonymity is not guaranteed."
)


def blocks(summary: Summary) -> list[Block]:
    sites, rounds, failures = summary["sites"], summary["rounds"], summary["failures"]
    if not sites:
        return []
    failed: dict[str, list[int]] = {}
    for failure in failures:
        failed.setdefault(failure["site"], []).append(failure["round"])
    rows: list[list[str | Cell]] = []
    for name, site in sites.items():
        strip = charts.timeline(rounds, site["round_spans"], failed.get(name, [])) if rounds else ""
        part = f"{site['rounds']:,} of {rounds:,}" if rounds else "Ready"
        if site["train_rows"] is None and site["not_compared"] != "withheld":
            part = "Failed" if name in failed else "Absent"
        if site.get("held_out"):
            part = "Held out"
        costs = [_size(site[key]) for key in ("bytes_sent", "bytes_received", "peak_memory")]
        drawn = Cell(strip, "drawn" if strip else "")
        rows.append([name, drawn, part, duration(site["seconds"]), *costs])
    done = (Markup('<span class="ends">Took part</span>'), "Rounds") if rounds else ("", "State")
    header = ["Site", *done, "Time", "Sent", "Received", "Peak memory"]
    note = (
        _STRIPS if any(0 < rounds != s["rounds"] for s in training_sites(summary).values()) else ""
    )
    table = Table("Each site's part", header, rows, note, "stack")
    if not failures:
        return [Paragraph("Nothing failed at any site."), table]
    return [_failures(summary), table]


def _failures(summary: Summary) -> Table:
    alike: dict[tuple[str, str], list[int]] = {}
    for failure in summary["failures"]:
        alike.setdefault((failure["site"], failure["reason"]), []).append(failure["round"])
    rows = [(site, _when(rounds), reason) for (site, reason), rounds in alike.items()]
    note = f"The first {_MOST_FAILURES}; summary.json has all." if rows[_MOST_FAILURES:] else ""
    title = counted(len(summary["failures"]), "failure")
    return Table(title, ("Site", "When", "Reason"), rows[:_MOST_FAILURES], note, "prose stack")


def _when(rounds: list[int]) -> str:
    numbers = sorted(set(rounds) - {0})
    names = [str(number) for number in numbers[:_MOST_ROUNDS_NAMED]]
    if len(numbers) > len(names):
        names.append(f"{len(numbers) - len(names):,} more")
    during = f"{'Rounds' if numbers[1:] else 'Round'} {listed(names)}" if numbers else ""
    return "; ".join(filter(None, ["Before training" if 0 in rounds else "", during]))


def record(summary: Summary) -> list[Block]:
    among, masking = len(summary["sites"]), summary.get("secure_aggregation")
    kinds = []
    for one in summary["disclosed"]:
        some = f" From {which(one['sites'], among)}." if len(one["sites"]) < among else ""
        how = (", masked" if one["masked"] else ", in the clear") if masking else ""
        kinds.append((one["kind"] + how, one["detail"] + some))
    versions = ", ".join(f"{name} {version}" for name, version in summary["versions"].items())
    run = {
        "Run": summary["run_id"],
        "Training plan": summary["plan"],
        "Code digest": summary["code_digest"],
        "Versions": versions,
    }
    # The page is for mailing, and paths say more about the coordinator's machine than the run.
    settings = [
        (name, value if isinstance(value, str) else str(value).lower().removesuffix(".0"))
        for name, value in summary["config"].items()
        if value != "" and name not in _NOT_SHOWN
    ]
    note = _PRIVATE if summary.get("privacy") else _PROTECTED if masking else _UNPROTECTED
    if summary["min_count"] > 1:
        note += (
            " Each site decides how many rows are enough for a statistic; the strictest here asks "
            f"for {summary['min_count']}."
        )
    if summary["error"]:
        note += " Replies to the step that failed may be missing here."
    return [
        *([Facts("What left each site", kinds, note)] if kinds else []),
        *([_protection(summary, among)] if masking and masking["cohorts"] else []),
        Facts("This run", [(term, value) for term, value in run.items() if value]),
        Facts("Settings", settings, style="compact"),
    ]


def _protection(summary: Summary, among: int) -> Facts:
    masking = summary["secure_aggregation"]
    cohorts = masking["cohorts"]
    smallest = min(len(one["sites"]) for one in cohorts)
    two = " From a sum of two, each site can work out the other's part." if smallest == 2 else ""
    changes = "None: every sum was of the same sites."
    if cohorts[1:] or masking["void_rounds"]:
        rounds = [one["round"] for one in cohorts[1:]] + masking["void_rounds"]
        changes = (
            f"{_when(rounds)}: a sum was given up, or was of other sites than the one before. "
        ) + (
            "Each sum had its own noise, and was charged."
            if summary.get("privacy")
            else "Comparing such sums can show a site's part, and does show its counts by label."
        )
    roster = "None was pinned, so the sites trusted the coordinator to pass on each other's keys."
    facts = {
        "Smallest sum": f"Of {smallest:,} of the {among:,} sites.{two}",
        "Changes of cohort": changes,
        "Roster": f"Pinned at every site: {masking['roster']}" if masking["roster"] else roster,
    }
    return Facts(
        "Secure aggregation", list(facts.items()), "The protocol has had no outside audit."
    )


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.{1 if seconds >= 1 else 2}f} s" if seconds else "—"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def _size(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{number(count / size)} {unit}"
    return f"{count} B" if count else "—"
