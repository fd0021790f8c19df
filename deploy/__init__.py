"""The operator's side: command line, keys and kits, supervision, gateway and containers."""
