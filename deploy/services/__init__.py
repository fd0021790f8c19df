"""The two long-lived services, a coordinator and a site, as every kind of deployment runs them."""
