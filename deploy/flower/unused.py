"""What Flower and Keras import as they load, and a run never uses. It would cost a second."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

SQL_STATES = {
    "flwr.supercore.object_store.sql_object_store": "SqlObjectStore",
    "flwr.server.superlink.linkstate.sql_linkstate": "SqlLinkState",
}
OPTIONAL = ("scipy.signal", "IPython", "trio", "httpx._main")


@contextmanager
def left_out() -> Iterator[None]:
    """Flower's SQL states stay out for good. An app can still import the optional modules later."""
    for module, name in SQL_STATES.items():
        vars(sys.modules.setdefault(module, ModuleType(module))).setdefault(name, None)
    hidden = [module for module in OPTIONAL if module not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for module in hidden:
            del sys.modules[module]
