"""What some tests need of the machine."""

import os

import pytest


def require(present, reason):
    """Skip on a machine that lacks something, except in CI, where that is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
