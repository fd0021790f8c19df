"""Running the services under Docker Compose."""
