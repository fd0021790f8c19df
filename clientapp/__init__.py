"""A site: ClientApp, its table, local training and what it agrees to disclose."""
