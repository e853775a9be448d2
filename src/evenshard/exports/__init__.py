"""Files that describe a dataset to people and to other tools."""
