"""Every use of a private Flower name. test_flower_contract.py guards them."""
