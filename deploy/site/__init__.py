"""A site's operator: unpacking a kit, checking it, and starting and stopping its service."""
