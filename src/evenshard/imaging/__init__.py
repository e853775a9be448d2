"""Image headers, decoding and resizing, which builds and readers share."""
