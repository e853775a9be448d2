"""Images, as a Source."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from evenshard.core import columns, example
from evenshard.core.errors import DataError
from evenshard.core.images import bands, finding, statistics
from evenshard.core.images.arranging import arrange
from evenshard.core.images.checking import Checker, Setting
from evenshard.core.images.labels import COLUMN
from evenshard.core.images.options import Images
from evenshard.core.layout import Feature, Layout
from evenshard.core.model import Batch, Listing, Task
from evenshard.core.options import Build
from evenshard.core.rope import Rope, Stored

ENCODED, ADDITIONAL = "image/encoded", "image/additional_channels/encoded"
LABEL, TEXT = "image/class/label", "image/class/text"
# Each feature with the column of refs that holds it.
_PLAIN = {
    Feature("image/filename", "string", "bytes"): "name",
    Feature("image/source_id", "string", "bytes"): "name",
    Feature("image/format", "string", "bytes"): "format",
    Feature("image/height", "int64", "int64"): "height",
    Feature("image/width", "int64", "int64"): "width",
    Feature("image/channels", "int64", "int64"): "channels",
}


@dataclasses.dataclass(frozen=True)
class ImageSource:
    options: Images
    build: Build
    kind = "images"
    keeps_duplicates_together = True

    def find(self, work: str) -> Iterator[finding.Piece]:
        return finding.find(self.options.input, work)

    def scan(self, piece: finding.Piece, work: str) -> finding.Scan:
        return finding.scan(piece, work)

    def arrange(self, scans: list[finding.Scan], work: str) -> Iterator[Task | Listing]:
        return arrange(scans, self.options, self.build, work)

    def inspect(self, task: Task, layout: Layout | None) -> Batch:
        samples, setting = task.payload
        checker = Checker(columns.unpack(samples), setting, self.options)
        # The setting travels with the votes, as the layout depends on both.
        votes = {
            msgspec.json.encode([setting, file, kind]).decode(): count
            for file, kinds in enumerate(checker.kinds())
            for kind, count in kinds.items()
        }
        nothing = pa.table({"name": pa.array([], pa.large_string())})
        try:
            layout = layout or (self.agree(votes) if votes else None)
        except DataError:  # these few cannot be stored as asked, but the set as a whole may be
            return Batch(nothing, None, Layout(), votes, checker.notes)
        refs, cargo = checker.check(layout.image) if layout and layout.image else (nothing, None)
        return Batch(refs, cargo, layout, votes, checker.notes)

    def agree(self, votes: dict[str, int]) -> Layout:
        kinds: dict[int, Counter[bands.Kind]] = {}
        for key, count in votes.items():
            setting, file, kind = msgspec.json.decode(key, type=tuple[Setting, int, bands.Kind])
            kinds.setdefault(file, Counter())[kind] += count
        pixels = bands.pixels_of(tuple(bands.majority(kinds[file]) for file in sorted(kinds)), self.options)
        features = [*_PLAIN, *setting.features, Feature(ENCODED, "bytes", "bytes")]
        if len(pixels.parts) > 1:
            features.append(Feature(ADDITIONAL, "bytes", "bytes", (len(pixels.parts) - 1,)))
        if self.options.boxes:
            return Layout(tuple(features), first_class=1, image=pixels)
        if setting.labelled:
            shape = (None,) if setting.several_classes else ()
            features += [Feature(LABEL, "int64", "int64", shape), Feature(TEXT, "string", "bytes", shape)]
        label = LABEL if setting.labelled else setting.target
        return Layout(tuple(features), label, setting.target, setting.integer_labels, image=pixels)

    def encode(self, refs: pa.Table, cargo: pa.Table | None, layout: Layout) -> Rope:
        assert layout.image
        found = [example.feature(feature.name, refs[column]) for feature, column in _PLAIN.items()]
        found += [example.feature(name, column) for name, column in _columns(refs).items()]
        if self.options.boxes:
            from evenshard.core.boxes.records import encode_boxes

            found += encode_boxes(refs)
        elif layout.label == LABEL:
            for key, column in ((LABEL, refs["numbers"]), (TEXT, refs["classes"])):
                values, lengths = columns.unlist(column)
                # No label is a feature with no list, which TensorFlow fills with the default.
                starts = pa.array(columns.offsets_of(lengths).astype(np.int32))
                found.append(
                    example.feature(
                        key, pa.ListArray.from_arrays(starts, values, mask=pa.array(lengths == 0))
                    )
                )
        main, *others = (_part(refs, cargo, f"part{number}") for number in range(len(layout.image.parts)))
        found.append(example.bytes_feature(ENCODED, main))
        return example.examples(found + [example.bytes_list_feature(ADDITIONAL, others)] if others else found)

    def measure(self, refs: pa.Table, cargo: pa.Table | None, layout: Layout, sampled: Any) -> dict[str, Any]:
        assert layout.image
        found = {"images": statistics.measure_images(refs, layout.image.channels, sampled)}
        if layout.label == LABEL:
            found["labels"] = {"lacking": int((columns.unlist(refs["classes"])[1] == 0).sum())}
        if self.options.boxes:
            from evenshard.core.boxes.records import measure_boxes

            found["boxes"] = measure_boxes(refs)
        if further := _columns(refs):
            from evenshard.core.tables.statistics import measure_columns

            found["columns"] = measure_columns(pa.table(further), layout.features, sampled)
        return found

    def describe(self, measured: dict[str, Any], layout: Layout) -> tuple[dict[str, Any], dict[str, Any]]:
        assert layout.image
        described, facts = statistics.describe_images(measured["images"], layout.image)
        facts["missing"] = [LABEL, TEXT] if measured.get("labels", {}).get("lacking") else []
        if "boxes" in measured:
            from evenshard.core.boxes.records import describe_boxes

            described["boxes"], more = describe_boxes(measured["boxes"])
            facts |= more
        if "columns" in measured:
            from evenshard.core.tables.statistics import describe_columns

            described["columns"], missing = describe_columns(measured["columns"], layout.features)
            facts["missing"] += missing
        return described, facts


def _columns(refs: pa.Table) -> dict[str, Any]:
    """The further columns of --labels."""
    return {key.removeprefix(COLUMN): refs[key] for key in refs.column_names if key.startswith(COLUMN)}


def _part(refs: pa.Table, cargo: pa.Table | None, part: str) -> Rope:
    """Each record's bytes are either carried or still in their file; the other is empty."""
    offset, size, hashes = (refs[f"{part}/{key}"].to_numpy() for key in ("offset", "size", "hash"))
    ropes = [Rope.of(Stored(columns.whole(refs[f"{part}/path"]), offset, size, hashes))] if size.any() else []
    if cargo is not None and part in cargo.column_names:
        ropes.append(Rope.of(cargo[part]))
    return Rope.concat(ropes)
