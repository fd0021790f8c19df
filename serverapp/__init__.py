"""The coordinator: ServerApp, round loop, strategies, checkpoints and report."""
