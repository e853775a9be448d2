"""The one data model that every source produces and the one planner and writer consume."""

import dataclasses
import importlib
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import pyarrow as pa

from evenshard.common.notes import Notes
from evenshard.format.record_schema import RecordSchema
from evenshard.format.rope import Rope
from evenshard.sources.options import Build, SourceOptions

# The columns of `Batch.refs` that the planner reads. A source may add any others for itself.
REFS = pa.schema(
    [
        # Left out by a source that numbers its rows: see `Task.series`.
        ("name", pa.large_string()),
        # With `Task.series`: the record's row within its task, from 0, rejected rows counted.
        ("row", pa.int64()),
        # The ready-made split. Null, or left out, where `--split` decides.
        ("split", pa.string()),
        # Class names; an integer label as its decimal text. Null, or left out, where there is no label.
        ("classes", pa.list_(pa.string())),
        # The value of `--group-by`. Null, or left out, where there is none.
        ("group", pa.string()),
        # Equal for records of equal content, whatever their names and labels. Required.
        ("hash", pa.uint64()),
        # Equal for copies, which must share a split. 0, or left out, for a record too small to be told a copy.
        ("content", pa.uint64()),
        # Equal for records that were made from one input, which share a split too. May be left out.
        ("origin", pa.uint64()),
        # A small grey picture, by which near copies are found. Null, or left out, where there is none.
        ("thumbnail", pa.large_binary()),
        # Stands for the name in the random order. Where it is left out, a hash of the name does.
        ("identity", pa.uint64()),
    ]
)
# Before `measure` and `encode`, refs gain `name` where it was left out, and `numbers`: list<int64>, the
# numbers of `classes`. `classes` then holds the final names.


@dataclasses.dataclass(frozen=True)
class Task:
    """One batch of input to inspect: some tens of MB at most. Tasks come in the input's order."""

    # The source's own. Its pickle must change when the input does (hold sizes and times of change):
    # a resumed build keeps the result of a task whose pickle is the same.
    spec: Any
    cost: int  # input bytes
    # Rows of consecutive tasks of one series are numbered on, and named f"{series}{number}".
    series: str | None = None


@dataclasses.dataclass(frozen=True)
class Listing:
    """What arranging found, beside the tasks."""

    notes: Notes = dataclasses.field(default_factory=Notes)
    class_numbers: dict[str, int] | None = None  # where the input numbers its classes itself
    understood: tuple[str, ...] = ()  # lines for --dry-run: "separator ';', header on line 3"
    # For --dry-run, where listing alone tells: records by ready-made split ("" for none), and class names.
    records: dict[str, int] | None = None
    classes: tuple[str, ...] | None = None
    # Where the user's code stands between the inputs and the records: the inputs that were fit to be given to
    # it, by ready-made split, against which rejects weigh; and the size of all.
    passed: dict[str, int] | None = None
    input_bytes: int | None = None


@dataclasses.dataclass(frozen=True)
class Batch:
    """The checked records of one task."""

    refs: pa.Table  # small: see REFS
    row_data: (
        pa.Table | None
    )  # row for row, what cannot be fetched again singly: parsed rows, re-encoded images
    schema: RecordSchema | None  # what the task was read as; None where that made no difference
    observed: Any  # a `Source.Observed`, or None where nothing could be read
    notes: Notes
    rows: int = 0  # with `Task.series`: rows read, rejected ones too


class Source(Protocol):
    """A kind of input. It is pickled to workers, and any method may run twice, even at the same time.

    `work` is a folder that all workers can reach, deleted when the build is done.
    """

    @property
    def kind(self) -> str: ...

    @property
    def Observed(self) -> type:
        """What one batch tells of the schema: a dataclass that msgspec can save."""

    def find(self, work: str) -> Iterable[Any]:
        """Names the pieces of the input that can be scanned side by side, such as its files."""

    def scan(self, piece: Any, work: str) -> Any:
        """Looks through one piece. The result is small: anything large is saved under `work`."""

    def arrange(self, scans: list[Any], work: str) -> Iterator[Task | Listing]:
        """From all scans, in the order of `find`: the tasks, and one Listing."""

    def inspect(self, task: Task, schema: RecordSchema | None) -> Batch:
        """Reads and checks one task: as its own records suggest, or, given one, as `schema` says.

        A task whose own schema is not the agreed one is inspected a second time, with that.
        """

    def merge_schemas(self, observed: list[Any]) -> RecordSchema:
        """The schema of the whole dataset, from each batch's `observed`, in the input's order."""

    def encode(self, refs: pa.Table, row_data: pa.Table | None, schema: RecordSchema) -> Rope:
        """The payload of each record."""

    def measure(
        self, refs: pa.Table, row_data: pa.Table | None, schema: RecordSchema, sampled: Any
    ) -> dict[str, Any]:
        """Statistics of some records of one split, which `tally.merge` can add up.

        `sampled` is a NumPy mask of the records, chosen by name, that make the split's sample.
        """

    def describe(
        self, measured: dict[str, Any], schema: RecordSchema
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """For one split: its part of statistics.json, and the facts that readers need from the manifest."""


def open_source(options: SourceOptions, build: Build, work: str) -> Source:
    """The code that reads this input. Data held in memory is saved under `work` for the workers."""
    # Workers may not be able to import a subclass of the user's own, and need only its options.
    kind: Any = next(base for base in type(options).__mro__ if base.__module__.startswith("evenshard."))
    plain = kind(**{name: getattr(options, name) for name, _, _ in kind.flags()})
    return importlib.import_module(options.module).open_source(plain, build, work)
