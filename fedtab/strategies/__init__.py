"""How sites train, and how their updates merge. A strategy is a `Strategy`, and a line here."""

from functools import lru_cache
from pkgutil import resolve_name

from fedtab.base.own_code import find_subclass
from fedtab.base.settings import keys, pairs, parse
from fedtab.errors import UsageError, quote
from fedtab.protocol.plan import Plan
from fedtab.strategies.strategy import Strategy

STRATEGIES: dict[str, Strategy] = {
    "fedavg": Strategy(),
    "fedprox": resolve_name("fedtab.strategies.fedprox:FedProx")(),
    "fedadam": resolve_name("fedtab.strategies.fedopt:FedAdam")(),
    "fedyogi": resolve_name("fedtab.strategies.fedopt:FedYogi")(),
    "scaffold": resolve_name("fedtab.strategies.scaffold:Scaffold")(),
    "median": resolve_name("fedtab.strategies.robust:Median")(),
    "trimmed-mean": resolve_name("fedtab.strategies.robust:TrimmedMean")(),
    "fedproto": resolve_name("fedtab.strategies.fedproto:FedProto")(),
}


def strategy_of(plan: Plan) -> Strategy:
    return configured(plan.strategy, plan.strategy_options)


@lru_cache(maxsize=8)
def configured(name: str, options: str = "") -> Strategy:
    """One of `STRATEGIES`, or a user's own "module:Class", with its constants set."""
    usual = STRATEGIES.get(name)
    kind: type[Strategy] = type(usual) if usual else find_subclass("strategy", name, Strategy)
    if not options:
        return usual or kind()
    if not keys(kind):
        raise UsageError(f"strategy {quote(name)} has no constants. Leave strategy-options out.")
    given = {key.replace("_", "-"): value for key, value in pairs(options).items()}
    given |= {key: int(value) for key, value in given.items() if value.is_integer()}
    return parse(kind, given, f"strategy {quote(name)}")
