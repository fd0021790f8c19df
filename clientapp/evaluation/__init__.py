"""The end of a run at a site: test scores, importance, and the comparison with going alone."""
