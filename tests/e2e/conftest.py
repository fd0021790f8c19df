import pytest

from tests.e2e.harness import Checkout


@pytest.fixture
def checkout(tmp_path):
    checkout = Checkout(tmp_path)
    yield checkout
    checkout.clean_up()
