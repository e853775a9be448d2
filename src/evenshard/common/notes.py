"""What happened to inputs that did not become records as they were."""

import dataclasses
from collections import Counter
from typing import Literal


@dataclasses.dataclass(frozen=True)
class Reject:
    name: str
    reason: str
    split: str | None = None  # ready-made
    # "unlabelled" does not count towards --max-rejects. "note" is about a part of a record that was kept.
    kind: Literal["rejected", "unlabelled", "note"] = "rejected"


@dataclasses.dataclass
class Notes:
    """What happened to inputs on the way, so that nothing vanishes."""

    rejects: list[Reject] = dataclasses.field(default_factory=list)
    # Keys are short phrases that follow a count in the summary: "3 turned upright".
    repairs: dict[str, int] = dataclasses.field(default_factory=Counter)
    skipped: dict[str, int] = dataclasses.field(default_factory=Counter)  # not data, by kind
    # Each guess that decided labels, splits, boxes, types or files, as a line for the summary and --dry-run.
    guesses: list[str] = dataclasses.field(default_factory=list)

    def add(self, other: "Notes") -> None:
        self.rejects += other.rejects
        self.guesses += other.guesses
        for mine, theirs in ((self.repairs, other.repairs), (self.skipped, other.skipped)):
            for key, count in theirs.items():
                mine[key] = mine.get(key, 0) + count
