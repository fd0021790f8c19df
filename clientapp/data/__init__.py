"""A site's table: its partition, its profile and its encoded rows."""
