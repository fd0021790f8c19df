"""Statistics of predictions that add up across sites, and what is computed from them."""
