"""The limit: parses a CSV with Polars on all cores, a batch at a time, and keeps nothing."""

import sys

import polars as pl

path, form = sys.argv[1:]
headed = form == "headed"
frames = pl.scan_csv(path, separator="," if headed else " ", has_header=headed).collect_batches()
print(sum(map(len, frames)))
