"""A run's folder and checkpoints."""
