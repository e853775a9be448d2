"""TFRecords from any tool, as a source."""
