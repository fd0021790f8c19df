"""How sites train, and how their updates merge. A strategy is a `Strategy`, and a line here."""

from pkgutil import resolve_name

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
