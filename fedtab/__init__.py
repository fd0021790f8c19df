"""The library under both apps: tables, schema, model, metrics, messages and prediction."""

__version__ = "0.1.0"
