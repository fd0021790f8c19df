"""From the sites' profiles to one schema, with all that the user should know on the way."""
