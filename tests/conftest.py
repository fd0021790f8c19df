import os
import signal

import pytest
from hypothesis import settings

from fedtab.networks import isolate_keras
from tests.servers import mlflow_server, postgres  # noqa: F401

isolate_keras(os.environ)
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"

# Under `nohup`, the commands that tests start would ignore a hangup too.
signal.signal(signal.SIGHUP, signal.SIG_DFL)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each of these folders shares deployments among its tests, so it stays with one worker."""
    for item in items:
        if (folder := item.path.parent.name) in ("e2e", "deployments", "browser"):
            item.add_marker(pytest.mark.xdist_group(folder))
        if _needs_image(item):
            item.add_marker(pytest.mark.timeout(1500))
    items.sort(key=lambda item: (item.path.parent.name != "deployments", _needs_image(item)))


def _needs_image(item):
    """Such a test may have to wait for the build, so it comes last among the deployments."""
    return "build_settings" in item.fixturenames
