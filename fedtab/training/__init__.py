"""From the run config to a plan, and the round loop that carries it out."""
