"""Columns that are written as folders, such as `country=de/`, by Spark, Hive, pandas and Arrow."""

import re
import urllib.parse

_FOLDER = re.compile(r"([^=]+)=([^=]*)")
_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_values(name: str) -> dict[str, str]:
    """By column, from a file's path under its input. A missing value is empty."""
    pairs = filter(None, map(_FOLDER.fullmatch, name.split("/")[:-1]))
    return {
        urllib.parse.unquote(pair[1]): "" if pair[2] == _NULL else urllib.parse.unquote(pair[2])
        for pair in pairs
    }
