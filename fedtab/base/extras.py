"""Libraries that only some users need."""

from importlib.util import find_spec

from fedtab.errors import UsageError


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise UsageError(f"{purpose} needs {missing[0]}: pip install 'fedtab[{extra}]'.")
