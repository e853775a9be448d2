"""The files of a dataset: TFRecord framing, Examples, the manifest and the index."""
