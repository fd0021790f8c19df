"""What a site agrees to disclose. The site sets it; no message can change it.

A field here is a key of policy.toml, with its help, and of a SuperNode's node config.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from fedtab.base.settings import setting
from fedtab.data.study import Study
from fedtab.errors import FedtabError, quote, quote_some
from fedtab.protocol.masking import Member
from fedtab.protocol.messages import OF_DESIGN, Intent, TableConfig
from fedtab.tables import key

_EVERYONE = 10**6


def delta_setting(**more: Any) -> Any:
    return setting(1e-5, "a number from 1e-15 to 0.01", ge=1e-15, le=0.01, **more)


def _count(default: int, description: str) -> Any:
    return setting(default, "a whole number, at least 1", ge=1, description=description)


def _list(allowed: str, description: str) -> Any:
    """A node config holds no lists, so one text with commas will do as well."""

    def split(value: object) -> object:
        is_text = isinstance(value, str)
        return list(filter(None, map(str.strip, str(value).split(",")))) if is_text else value

    return setting((), allowed, read=split, description=description)


def _switch(default: bool, description: str) -> Any:
    return setting(default, "true or false", description=description)


@dataclass(frozen=True)
class Policy:
    min_count: int = _count(
        5, "a category, a label or a statistic leaves only if at least this many people share it."
    )
    min_rows: int = _count(10, "with fewer training rows than this, the site takes no part.")
    study: str = setting(
        "",
        'the 64 characters of a study\'s digest, or ""',
        pattern=r"^([0-9a-f]{64})?$",
        description="if set, the digest of the only study that may run. `fedtab site pin` sets it.",
    )
    secure_aggregation: bool = _switch(
        False, "if true, updates and scores leave only masked, and only under the pinned roster."
    )
    roster: tuple[Member, ...] = _list(
        "a list, as `fedtab site roster` writes it",
        "the sites that this one shares masks with. `fedtab site roster` sets it.",
    )
    min_cohort: Annotated[int, Field(ge=2)] | Literal["auto", "all"] = setting(
        "auto",
        'a whole number, at least 2, or "auto" or "all"',
        description='the fewest sites in a masked sum. "auto" is most of the roster, at least 3.',
    )
    min_batch: int = _count(1, "no training step rests on fewer rows than this.")
    strategies: tuple[str, ...] = _list(
        'a list of names, such as ["fedavg"]', "if any are listed, no others may run."
    )
    trees: bool = _switch(
        True, "whether a run may have trees. Each tree's splits leave in the clear, masks or not."
    )
    retraining: bool = _switch(
        False, "whether init-from is allowed under a pinned study. It lets a run choose its split."
    )
    share_headline: bool = _switch(
        True, "whether a masked run gets this site's final score, and that of training alone."
    )
    epsilon_budget: Annotated[float, Field(ge=0, le=1000)] | Literal["none"] = setting(
        "none",
        'a number from 0 to 1,000, or "none"',
        description="if a number, only private runs are answered, and all of them together stay "
        "within this epsilon. `fedtab site budget` shows what is left.",
    )
    delta: float = delta_setting(description="the delta that goes with epsilon-budget.")
    colluders: int = _count(
        1, "in a masked private run, the guarantee holds against this many other sites together."
    )

    @property
    def has_budget(self) -> bool:
        return self.epsilon_budget != "none"

    @property
    def assumed_colluders(self) -> int:
        """Without a roster, the coordinator may have invented all the others."""
        return _EVERYONE if self.has_budget and not self.roster else self.colluders

    @property
    def least_rows(self) -> tuple[int, str]:
        """To train on, and the key that asks for so many."""
        return max((self.min_rows, "min-rows"), (self.min_batch, "min-batch"))

    def least_cohort(self, asked: int) -> int:
        """Without a roster, the sites that were `asked` count as one."""
        size = len(self.roster) or asked
        if self.min_cohort != "auto":
            return max(2, size) if self.min_cohort == "all" else self.min_cohort
        # A site that would answer in the clear loses nothing in a sum of two.
        return max(size // 2 + 1, 3 if self.secure_aggregation or size > 2 else 2)

    def require_masks(self, masked: bool) -> None:
        if self.secure_aggregation and not masked:
            raise FedtabError("its policy requires masks. Run with secure-aggregation=true.")

    def require_allowed(self, intent: Intent) -> None:
        self.require_masks(intent.masked)
        if self.strategies and intent.strategy not in self.strategies:
            raise FedtabError(
                f"its policy doesn't allow strategy {quote(intent.strategy)}. "
                f"Choose among {quote_some(self.strategies, 20)}."
            )
        if intent.trees and not self.trees:
            raise FedtabError("""its policy doesn't allow trees. Run with -c 'model="network"'.""")
        if intent.batch_size is not None and intent.batch_size < self.min_batch:
            raise FedtabError(
                f"its min-batch is {self.min_batch}, but batch-size is {intent.batch_size}. "
                "Raise that, or leave it out."
            )

    def admitted(self, config: TableConfig) -> TableConfig:
        """Under a pinned study, every request gets the same rows, so that no two answers differ
        by one row. That is why the seed then has no say in which rows are for the test."""
        if not self.study:
            return config
        study = config.study
        if study.digest != self.study:
            given = f"has the study {study.digest[:12]}" if study != Study() else "has no study"
            raise FedtabError(
                f"its policy pins the study {self.study[:12]}, but the run {given}. Give the "
                "pinned one with --study, or ask the site's operator to run `fedtab site pin`."
            )
        differs = {
            "label": key(config.label) != key(study.label or "Label"),
            "task": bool(study.task) and config.task != study.task,
            "group-column": config.group_column != study.person,
            "ignore-columns": bool(config.ignore_columns),
            "categorical-columns": bool(config.categorical_columns),
        }
        if config.earlier_runs and not self.retraining:
            raise FedtabError(
                "its policy pins the study and so its split, which init-from would change. Ask "
                "the site's operator to set retraining = true in policy.toml."
            )
        for name in OF_DESIGN:
            if name != "horizon":  # It chooses no rows.
                differs[name.replace("_", "-")] = getattr(config, name) != getattr(study, name)
        if changed := [name for name, is_changed in differs.items() if is_changed]:
            raise FedtabError(
                f"its policy pins the study, but the run config changes {', '.join(changed)}. "
                "Leave that out, or agree on a new study with the site."
            )
        return replace(config, seed=0)
