"""Every use of a private Flower name. tests/unit/test_flower_contract.py guards them."""
