"""A site's audit log, told run by run for the person who must sign. Keys: see docs/lab.md.

What left is read from the replies as they were logged, never from what the run config asked for.
"""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from deploy.config.bundle import installed_app
from deploy.config.kit import Kit
from fedtab.errors import FedtabError, UsageError, counted, failing_to, printable, quote, quote_some
from fedtab.protocol.bundle import code_digest
from fedtab.training.config import RunConfig, config_values

_FORMAT_VERSION = 1
_REQUESTS = {
    "query.hello": "its name",
    "query.identity": "its identity",
    "query.handshake": "a key for masks",
    "query.profile": "a description of its table",
    "train": "a round of training or scoring",
    "train.masked": "a masked round of training or scoring",
    "evaluate": "a test of the finished model",
    "evaluate.masked": "a masked test of the finished model",
    "evaluate.outside": "a test of a finished model, on rows that didn't train it",
    "query.private_handshake": "a key for a private run, and whether it can afford that",
    "query.private_profile": "noisy counts of its training rows",
    "train.private": "a private round of training",
    "evaluate.private": "noisy scores of the finished model",
    "evaluate.deliver": "taking a copy of the finished model",
    "query.close": "the deletion of the run's secret",
}
_PROFILE = "column names, counts, means, spreads, outlines of distributions, and common values"
_KEYS = "its name and public keys"
_COMPARISON = "how a model trained here alone compares"
_TABLE_ONE = "counts, means and spreads for Table 1"
_RESULT = {
    "metrics": "the finished model's one score here",
    "comparison": _COMPARISON,
    "gains": "how much lower the loss is than that of a model trained here alone",
    "characteristics": _TABLE_ONE,
}
_IN_THE_CLEAR = {
    "query.hello": {"name": _KEYS},
    "query.identity": {"key": _KEYS},
    "query.handshake": {"key": _KEYS},
    "query.profile": {
        "label": _PROFILE,
        "recall": "how many of its rows an earlier model has seen",
    },
    "train": {
        "weights": "model weights trained on this site's rows, with their count and loss",
        "moments": "means of squared gradients",
        "gradient": "mean gradients",
        "prototypes": "each class's count, and its mean inside the model",
        "validation": "scores on validation rows",
    },
    "evaluate": {
        "test": "scores on test rows",
        "validation": "scores on validation rows",
        "earlier": "an earlier model's scores on test rows",
        "importance": "how much each column matters",
        "by_prediction": "mean predictions, targets and errors of groups of rows",
        **{name: _RESULT[name] for name in ("comparison", "gains", "characteristics")},
        "subgroups": "scores by subgroup",
        "parts": f"{_TABLE_ONE}, by outcome and of the test rows",
    },
    "evaluate.outside": {"warnings": "warnings of cells that don't fit the model"},
    "query.private_handshake": {"key": _KEYS},
    "evaluate.deliver": {},
    "query.close": {},
}
"""By request, then by the field of the reply that holds it."""
_MASKED_SCORES = {
    "train.masked": "scores on validation rows",
    "evaluate.masked": "scores on test rows, also by subgroup, against training alone and of any "
    "earlier model, how much each column matters, and Table 1 by outcome",
}
_SPLITS = "the splits of trees grown on this site's rows"
_LEAF_SUMS = "sums of the loss's derivatives in trees' leaves or in intervals of time"
_OF_TREES = {
    "proposed": _SPLITS,
    "leaf_sums": _LEAF_SUMS,
    "offset_sums": _LEAF_SUMS,
}
_NOISY = {
    "query.private_profile": "a count or histograms, with noise",
    "train.private": "a sum of clipped gradients, with noise",
    "evaluate.private": "counts of scores or errors, with noise",
}


@dataclass
class _Run:
    first: dict[str, Any]
    last: str = ""
    codes: dict[str, None] = field(default_factory=dict)
    asked: Counter[str] = field(default_factory=Counter)
    left: Counter[tuple[bool, str]] = field(default_factory=Counter)
    cohorts: Counter[tuple[str, ...]] = field(default_factory=Counter)
    errors: Counter[str] = field(default_factory=Counter)

    def add(self, entry: dict[str, Any]) -> None:
        self.last, asked = str(entry["time"]), str(entry["asked"])
        self.codes[str(entry["code"])] = None
        self.asked[asked] += 1
        if "error" in entry:
            self.errors[str(entry["error"])] += 1
            return
        found = list(dict.fromkeys(_contents(asked, entry["sent"])))
        self.left.update(found)
        if any(masked for masked, _ in found):
            cohort = entry["sent"]["structure.json"]["exchange"]["cohort"]
            self.cohorts[tuple(map(str, cohort))] += 1


def read(kit: Kit, only: str | None = None) -> dict[str, Any]:
    runs: dict[str, _Run] = {}
    damaged = []
    for number, line in enumerate(_lines(kit), 1):
        try:
            entry = json.loads(line)
            if entry["format_version"] != _FORMAT_VERSION:
                raise FedtabError("the audit log was written by a newer fedtab. Upgrade fedtab.")
            runs.setdefault(str(entry["run"]), _Run(entry)).add(entry)
        except (ValueError, KeyError, TypeError, AttributeError):
            damaged.append(number)
    if only is not None and only not in runs:
        raise UsageError(f"the audit log has no run {quote(only)}. Leave --run out to see all.")
    settings, policy, installed = kit.settings(), kit.policy(), code_digest(installed_app())

    def standing(digest: str) -> str:
        approved = "approved" if digest in policy.approved else "not approved"
        return "installed" if digest == installed else approved

    told = [
        {
            "run": name,
            "first": run.first.get("time"),
            "last": run.last,
            "coordinator": run.first.get("coordinator", settings.coordinator),
            "run_config": run.first.get("run_config", {}),
            "code": [{"digest": one, "standing": standing(one)} for one in run.codes if one],
            "asked": [
                {"request": request, "what": _REQUESTS.get(request, quote(request)), "times": times}
                for request, times in run.asked.items()
            ],
            "left": [
                {"what": what, "masked": masked, "times": times}
                for (masked, what), times in run.left.items()
            ],
            "cohorts": [{"sites": sites, "times": times} for sites, times in run.cohorts.items()],
            "errors": [{"reason": reason, "times": times} for reason, times in run.errors.items()],
        }
        for name, run in runs.items()
        if only in (None, name)
    ]
    return {"format_version": 1, "site": settings.name, "runs": told, "damaged_lines": damaged}


def in_words(found: dict[str, Any]) -> str:
    """Much of the text comes from the coordinator, so none of it may begin a line of its own."""
    lines = [f"Site {quote(found['site'])} has a record of {counted(len(found['runs']), 'run')}."]
    for run in found["runs"]:
        lines += ["", *_run_in_words(run)]
    return "\n".join(printable(line).replace("\n", "\\n") for line in lines)


def _run_in_words(run: dict[str, Any]) -> Iterator[str]:
    def listed(title: str, items: list[dict[str, Any]], key: str = "what") -> Iterator[str]:
        yield f"  {title}:{'' if items else ' nothing'}"
        yield from (f"    {counted(item['times'], 'time'):>10}  {item[key]}" for item in items)

    usual = config_values(RunConfig())
    unusual = {key: v for key, v in run["run_config"].items() if v != usual.get(key)}
    settings = " ".join(f"{key}={json.dumps(v, ensure_ascii=False)}" for key, v in unusual.items())
    standings = {
        "installed": "the fedtab that is installed here",
        "approved": "approved in this site's policy",
        "not approved": "not on this site's list of approved code today",
    }
    yield f"Run {run['run']}, from {run['first']} to {run['last']}"
    yield f"  Asked by: the coordinator at {run['coordinator']}"
    yield f"  Settings: {settings or 'the defaults'}"
    yield from (f"  Code: {one['digest']}, {standings[one['standing']]}" for one in run["code"])
    yield from listed("The site was asked for", run["asked"])
    yield from listed("Left in the clear", [one for one in run["left"] if not one["masked"]])
    yield from listed("Left masked", [one for one in run["left"] if one["masked"]])
    if run["cohorts"]:
        sums = [one | {"what": quote_some(one["sites"], 100)} for one in run["cohorts"]]
        yield from listed("What was masked can be read only in a sum over", sums)
    if run["errors"]:
        yield from listed(
            "Refused or failed, and told the coordinator why", run["errors"], "reason"
        )


def _lines(kit: Kit) -> Iterator[bytes]:
    if kit.audit_log.exists():
        with failing_to("read the audit log"), kit.audit_log.open("rb") as log:
            yield from log


def _found(fields: dict[str, str], reply: dict[str, Any]) -> Iterator[tuple[bool, str]]:
    return ((False, what) for name, what in fields.items() if reply.get(name))


def _contents(asked: str, sent: dict[str, Any]) -> Iterator[tuple[bool, str]]:
    """Whether each thing in a reply was masked, and what it is."""
    reply = sent.get("structure.json")
    if not isinstance(reply, dict) or asked not in _REQUESTS:
        yield False, "a reply that this fedtab doesn't know: see state/audit.jsonl"
        return
    if asked in _NOISY:
        if reply["words"]:
            yield reply["masked"], _NOISY[asked]
    elif asked in _MASKED_SCORES:
        if reply["trained"]:
            yield True, "a model update, with its row count and loss"
        if reply["words"] and reply["exchange"]["scores"]:
            yield True, _MASKED_SCORES[asked]
        if reply.get("has_leaf_sums"):
            yield True, _LEAF_SUMS
        yield from _found({"proposed": _SPLITS}, reply)
    else:
        yield from _found(_IN_THE_CLEAR[asked], reply)
        yield from _found(_OF_TREES, reply.get("trees", {}))
        if reply.get("train_loss") and not reply.get("weights"):
            yield False, "its row count and training loss"
    if result := reply.get("result"):
        yield False, "the numbers of its test rows, and of rows with an unknown label"
        whole = reply.get("assessment")
        yield from _found(_IN_THE_CLEAR["evaluate"], whole) if whole else _found(_RESULT, result)
    if sent.get("1/structure.json", {}).get("fingerprint"):
        yield False, "the time and memory that it used, and a hash of its file"
