"""The kinds of information that left the sites, for as far as the run got.

A test fails when a message gains a field, so that this list is kept true.
"""

from collections.abc import Iterable
from typing import Any

from fedtab.strategies import STRATEGIES
from fedtab.tasks import task_of
from serverapp.record import Record
from serverapp.summary import privacy


def disclosed(record: Record) -> list[dict[str, Any]]:
    """Each kind, what it holds, and the sites that it left."""
    kinds: list[dict[str, Any]] = []

    def add(sites: Iterable[str], kind: str, detail: str, masked: bool = False) -> None:
        if names := sorted(sites):
            kinds.append({"kind": kind, "detail": detail, "sites": names, "masked": masked})

    errors = {failure.site for failure in record.failures}
    if record.config.is_private:
        for kind, detail in privacy.disclosed(record):
            add(record.members, kind, detail, bool(record.config.secure_aggregation))
        add(record.members, "Housekeeping", "The site's name, limits and public keys.")
        add(errors, "Errors", "A reason that depends on no row, or only that the site failed.")
        return kinds
    # A run that fails at the start keeps no profiles, though it was sent some.
    described = record.profiles or record.costs.keys() - record.config.holdout_sites
    add(
        described,
        "The table's form",
        "The names and kinds of the columns that aren't withheld. Counts of rows and people, and "
        "of each column's missing, distinct and unreadable cells, with the line of the first "
        "unreadable one. Whether a column is an identifier, holds whole numbers, repeats another "
        "or gives the label away. How the file writes numbers, dates, units and missing cells.",
    )
    add(
        described,
        "Column statistics",
        "For numbers and dates: the mean, the spread, the count of zeros, and rounded points that "
        "outline the distribution, each standing for a group of rows. Each label or other value "
        "that enough people share, with its count.",
    )
    if record.job:
        plan, task, masking = record.job.plan, task_of(record.job.schema), record.masking
        trained = {site for past in record.rounds for site in past.sites}
        scored = {site for past in record.rounds for site in past.site_metrics}
        tested = {site for site, one in record.assessments.items() if one.test}
        ends = masking.results if masking else record.assessments
        if masking:  # Sites add their term to every sum, whether or not they have rows to score.
            scored, tested = trained, set(ends if masking.total else ())
        strategy = STRATEGIES.get(plan.strategy)
        adam = " The optimiser's running mean of squared gradients."
        add(
            trained if plan.network else (),
            "Model updates",
            "In each round, the network's weights after training at the site, its row count and "
            f"its training loss.{adam if plan.shared_second_moment else ''}"
            + (strategy.disclosure if strategy else " Whatever the run's own strategy adds."),
            masked=bool(masking),
        )
        add(
            trained if plan.trees else (),
            "Trees' splits",
            "The columns and public edges at which each tree that the site proposed splits its "
            "rows. They show where that site's rows were predicted badly, and masks can't hide "
            "them. Each side of a split holds at least min-count of its people.",
        )
        add(
            trained if plan.trees else (),
            "Sums by leaf",
            "In each round, for each leaf of the newest trees, the sums of the loss's first and "
            "second derivatives over a sample of the site's people, or zeros if they are fewer "
            "than min-count. They tell about how many rows a leaf holds, and their mean outcome. "
            "On validation rows, the loss of up to 13 blends of network and trees, and how many "
            "positives the trees expect."
            + (" The same sums for each interval of time." if plan.trees and task.offsets else "")
            + ("" if plan.network else " The site's row count and training loss."),
            masked=bool(masking),
        )
        add(
            scored | tested,
            "Scores",
            f"On validation rows in each round and on test rows at the end: {task.disclosure} "
            "At the end, also sums of squared losses."
            + ("" if masking else task.disclosure_in_the_clear),
            masked=bool(masking),
        )
        add(
            record.profiles if record.retraining else (),
            "Rows from before",
            "How many rows an earlier model has seen, how many are new, and how many are gone.",
        )
        add(
            tested if record.retraining else (),
            "The earlier model's scores",
            "Scores as above on test rows, of the model that the run started from.",
            masked=bool(masking),
        )
        rise = "How much the loss rises when each column is shuffled."
        add(tested, "Column importance", rise, masked=bool(masking))
        add(
            (site for site, one in masking.results.items() if one.metrics) if masking else (),
            "The final score",
            "One score of the finished model on the site's test rows, and how many those are.",
        )
        add(
            (site for site, one in ends.items() if one.comparison or one.gains),
            "The comparison",
            "One score for the model that the site trained alone, a range for the difference, and "
            "sums of the differences in loss and of their squares. That model stayed at the site.",
        )
        levels = "Scores as above for each subgroup that isn't small, and leaves no small rest."
        add(tested if record.breakdown.subgroups else (), "Subgroups", levels, bool(masking))
        add(
            (site for site, one in ends.items() if one.characteristics),
            "Table 1",
            "Each column's counts, or its mean and spread, by outcome and of the test rows, "
            "without small cells."
            + (" Those of all training rows were in the clear." if masking else ""),
            masked=bool(masking),
        )
        add(
            record.outside,
            "Outside validation",
            "Counts of rows, warnings of cells that didn't fit, Table 1, and on all rows "
            + ("one score with its interval." if masking else "the scores as above."),
        )
        summed = record.outside if record.outside_total else ()
        add(summed, "Outside scores", "The scores as above, on all rows.", masked=True)
    add(
        record.costs.keys() | record.profiles.keys(),
        "Housekeeping",
        "The site's name and limits, time and memory used, and a hash of its file and mapping."
        + (" Its public keys, and which sums it took part in." if record.masking else ""),
    )
    add(errors, "Errors", "If a failure was the site's own, its reason, which holds no cell.")
    return kinds
