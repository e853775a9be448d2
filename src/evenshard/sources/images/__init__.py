"""Images as a source of records."""
