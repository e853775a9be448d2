"""Writes the records of one of Beam's own connectors: python examples/from_beam_source.py REVIEWS.jsonl DATASET

Each line is like {"id": 7, "author": "a12", "text": "Works well", "stars": 5}.
"""

import json
import sys
from typing import Any

import apache_beam as beam

from evenshard.transforms import LocalRunner, WriteDataset


def to_record(line: str) -> dict[str, Any]:
    review = json.loads(line)
    return {
        "name": review["id"],
        "group": review["author"],  # all of an author's reviews go to one split
        "text": review["text"],
        "label": "good" if review["stars"] >= 4 else "bad",
    }


if __name__ == "__main__":
    with beam.Pipeline(LocalRunner()) as pipeline:
        records = pipeline | beam.io.ReadFromText(sys.argv[1]) | beam.Map(to_record)
        records | WriteDataset(sys.argv[2], split={"train": 0.8, "test": 0.2})
