"""Each kind of input, read into the one data model of `model.py`."""
