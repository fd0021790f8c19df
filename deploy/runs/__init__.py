"""Submitting and following a run, and the deployment and data for one on this machine."""
