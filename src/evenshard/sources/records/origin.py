"""What a record remembers of the input that it was made from."""

import dataclasses
from typing import Any, NamedTuple


class Provenance(NamedTuple):
    identity: int  # stands for the input's name in the random order
    content: int = 0  # equal for inputs that are copies
    group: str | None = None
    split: str | None = None
    thumbnail: bytes | None = None  # by which near copies are found
    sample_share: float = 1.0  # of all inputs, those that give pixels to the histograms
    whole: bool = False  # the record is all that was made of an input that we never saw: it stands for it
    # A table's label column, its value and the label, as they were read. Either may be changed.
    label: tuple[str, Any, Any] | None = None


# A frozen dataclass, as Beam takes only those for the keys of a GroupByKey.
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Origin(str):
    """The name of an input. To the user it is a text."""

    name: str
    provenance: Provenance

    def __new__(cls, name: str, provenance: Provenance) -> "Origin":
        return super().__new__(cls, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Origin, (self.name, self.provenance)
