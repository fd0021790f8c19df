"""The coordinator: the ServerApp, a run's steps, its checkpoints and its summary."""
