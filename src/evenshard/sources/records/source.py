"""The user's records, once staged, as a Source. What it stores is what the sources of images and rows store."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard import storage
from evenshard.common import columns
from evenshard.common.hashing import hash_texts, mix
from evenshard.common.notes import Notes, Reject
from evenshard.common.split_names import TRAIN
from evenshard.errors import DataError
from evenshard.format.record_schema import LABEL_KEY, NAME_KEY, Feature, RecordSchema
from evenshard.format.rope import Rope
from evenshard.sources.annotations import mask_records
from evenshard.sources.annotations.masks import give_the_classes
from evenshard.sources.images.samples import COLUMN
from evenshard.sources.images.source import ImageSource
from evenshard.sources.model import Batch, Listing, Task
from evenshard.sources.options import Build
from evenshard.sources.records import boxes, masks, schema, staged_images, values
from evenshard.sources.records.options import Storage
from evenshard.sources.records.schema import RecordsPlan
from evenshard.sources.records.staging import LABEL, VALUE, Staged, merge_columns
from evenshard.sources.tables.encoding import value_hashes
from evenshard.sources.tables.row_source import Rows, RowSource, class_names
from evenshard.stats import image_stats


@dataclasses.dataclass(frozen=True)
class Upstream:
    """What reading an input found, beside its records."""

    kind: str
    schema: RecordSchema
    listing: Listing  # with all its notes


@dataclasses.dataclass(frozen=True)
class RecordsSource:
    options: Storage
    build: Build
    kind: str = "table"  # where the records have no images
    Observed = RecordSchema

    def find(self, work: str) -> list[Any]:
        return []

    def scan(self, piece: Any, work: str) -> Any:
        return piece

    def arrange(self, scans: list[Staged | Upstream], work: str) -> Iterator[Task | Listing]:
        # Scans come in any order, which must not show in the dataset.
        upstream = [scan for scan in scans if isinstance(scan, Upstream)]
        upstream.sort(key=lambda each: (repr(each.schema), each.listing.input_bytes or 0))
        batches = sorted((scan for scan in scans if isinstance(scan, Staged)), key=_order)
        listing = _joint_listing(upstream, batches)
        if batches := [batch for batch in batches if batch.path]:
            planned, listing = self._with_masks(
                self._plan(batches, upstream, listing), batches, upstream, listing
            )
            plan = msgspec.json.encode(planned)
            yield from (
                Task((dataclasses.replace(b, notes=Notes(), passed={}), plan), b.bytes) for b in batches
            )
        elif not listing.notes.rejects:
            raise DataError("there are no records to write: the input is empty, or every record was dropped")
        yield listing

    def _plan(self, batches: list[Staged], upstream: list[Upstream], listing: Listing) -> RecordsPlan:
        types: dict[str, values.ValueType] = {}
        for batch in batches:
            merge_columns(types, batch.types)
        witnesses = {kind: name for batch in reversed(batches) for kind, name in batch.witnesses.items()}
        labelled = {split for batch in batches for split, has in batch.splits.items() if has}
        splits = {split for batch in batches for split in batch.splits}
        self._check_keys(witnesses, types)
        self._check_ties(witnesses, listing)
        read_as = upstream[0].schema if upstream else RecordSchema()
        present = {key for batch in batches for key in batch.keys}
        box_keys = tuple(sorted({key for batch in batches for key in batch.box_keys}))
        if "imaged" in witnesses:
            stored, classes = schema.images_schema(batches, types, present, read_as, self.options, box_keys)
        else:
            whole = all(batch.whole_labels for batch in batches)
            stored, classes = schema.table_schema(types, present, read_as, self.options, whole)
        if LABEL in types and types[LABEL].family == "number" and self.options.regression is None:
            listing.notes.guesses.append(f"the label is {'a class' if classes else 'a number to predict'}")
        share = image_stats.sample_share(sum(batch.records for batch in batches))
        pooled = bool(self.build.split) and splits == {TRAIN}
        return RecordsPlan(stored, classes, box_keys, self._pooled_with(labelled, splits), pooled, share)

    def _with_masks(
        self, plan: RecordsPlan, batches: list[Staged], upstream: list[Upstream], listing: Listing
    ) -> tuple[RecordsPlan, Listing]:
        """The input's class numbers hold only if masks give the classes both before and after, or at neither time."""
        before, now = any(give_the_classes(each.schema) for each in upstream), give_the_classes(plan.schema)
        numbers = listing.class_numbers if before == now else None
        if surveys := [batch.masks for batch in batches if batch.masks]:
            own = masks.MaskPlan.of(surveys, numbers if now else None, listing.notes)
            splits = self._pooled_with(
                set(own.splits), {split for batch in batches for split in batch.splits}
            )
            plan = dataclasses.replace(plan, masks=dataclasses.replace(own, splits=splits))
            numbers = own.numbers or None if now else numbers
        return plan, dataclasses.replace(listing, class_numbers=numbers)

    def _pooled_with(self, some: set[str | None], splits: set[str | None]) -> tuple[str | None, ...]:
        """Some ready-made splits, and those that the build will mix them with."""
        if some and (self.build.resplit or (some & {TRAIN, None} and not self.build.split)):
            some = some | (splits if self.build.resplit else {TRAIN, None})
        return tuple(sorted(some, key=str))

    def _check_keys(self, witnesses: dict[str, str], types: dict[str, values.ValueType]) -> None:
        if self.options.label and LABEL not in types:
            raise DataError(f'label: no record has a value under "{self.options.label}"')
        if "boxed" in witnesses and (LABEL in types or "imaged" not in witnesses):
            problem = 'a "label" too: give box_labels alone' if LABEL in types else 'no "image"'
            raise DataError(f'the record {witnesses["boxed"]} has "boxes", and the records have {problem}')

    def _check_ties(self, witnesses: dict[str, str], listing: Listing) -> None:
        """Refuses records that could end in another split than their kin."""
        held_out = sorted(split for split in listing.passed or () if split and split != TRAIN)
        if held_out and "stray" in witnesses and not self.build.resplit:
            raise DataError(
                f"the input has ready-made splits, and the record {witnesses['stray']} is in none, so one from "
                f'{held_out[0]} could end in train. Carry record["origin"] into every record that a step makes, '
                'or set "split"'
            )
        if self.build.split and "loose" in witnesses:
            if "tied" in witnesses:
                raise DataError(
                    f'the record {witnesses["tied"]} has an "origin" or a "group", and {witnesses["loose"]} has '
                    'neither, so it could be split from its kin. Carry "origin" into every record that a step makes'
                )
            listing.notes.guesses.append(
                'each record was split on its own, as none has an "origin" or a "group"'
            )

    def merge_schemas(self, observed: list[RecordSchema]) -> RecordSchema:
        return observed[0]

    def inspect(self, task: Task, _: RecordSchema | None) -> Batch:
        batch, plan = task.spec[0], msgspec.json.decode(task.spec[1], type=RecordsPlan)
        staged, notes = columns.unpack(storage.load(batch.path)), Notes()
        if LABEL in batch.types and plan.classes:
            staged = staged.append_column("classes", _classes(staged[LABEL], batch.types[LABEL]))
        staged = _usable(staged, plan, notes)
        if not len(staged):
            return Batch(staged.select(["name"]), None, plan.schema, plan.schema, notes)
        build = self._images if plan.schema.image else self._rows
        refs, row_data = build(staged, batch, plan, notes)
        if plan.pooled:
            del refs["split"]
        return Batch(pa.table(_named(refs)), row_data, plan.schema, plan.schema, notes)

    def _images(
        self, staged: pa.Table, batch: Staged, plan: RecordsPlan, notes: Notes
    ) -> tuple[dict[str, Any], None]:
        assert plan.schema.image
        kinds = [kind for kind, _ in batch.pixels]
        refs, rows = staged_images.image_refs(
            staged,
            kinds,
            plan.schema.image,
            self.options.images,
            plan.sample_share,
            f"{batch.path}.redone",
            notes,
        )
        staged = staged.take(rows)
        refs |= _ties(staged)
        own = [feature for feature in plan.schema.features if not feature.name.startswith("image/")]
        refs |= {COLUMN + key: column for key, column in _stored(staged, batch, plan, own).items()}
        if plan.masks:
            refs |= masks.mask_refs(staged, plan.masks)
        if give_the_classes(plan.schema):
            refs["classes"] = refs[mask_records.NAMES]
        elif plan.box_keys:
            refs |= boxes.complete_boxes(staged, plan.box_keys)
            refs["classes"] = refs.pop("box_labels")
        elif plan.classes and "classes" not in refs:
            refs["classes"] = pa.nulls(len(staged), pa.list_(pa.string()))
        return refs, None

    def _rows(
        self, staged: pa.Table, batch: Staged, plan: RecordsPlan, notes: Notes
    ) -> tuple[dict[str, Any], pa.Table | None]:
        own = [feature for feature in plan.schema.features if feature.name not in (NAME_KEY, LABEL_KEY)]
        stored, count = _stored(staged, batch, plan, own), len(staged)
        rows = Rows("", None, np.arange(count), str, stored, None, None, None, None)
        hashed = RowSource(Build(), held=True).batch(rows, plan.schema, None, Notes(), count)
        refs = {"hash": hashed.refs["hash"], **_ties(staged)}
        if "content" in hashed.refs.column_names:  # copies among the results join no inputs
            refs["content"] = pc.if_else(pc.equal(refs["origin"], 0), hashed.refs["content"], refs["content"])
        return refs, hashed.row_data

    def _stores_as(self, schema: RecordSchema) -> ImageSource | RowSource:
        return (
            ImageSource(self.options.images, self.build) if schema.image else RowSource(self.build, held=True)
        )

    def encode(self, refs: pa.Table, row_data: pa.Table | None, schema: RecordSchema) -> Rope:
        return self._stores_as(schema).encode(refs, row_data, schema)

    def measure(
        self, refs: pa.Table, row_data: pa.Table | None, schema: RecordSchema, sampled: Any
    ) -> dict[str, Any]:
        return self._stores_as(schema).measure(refs, row_data, schema, sampled)

    def describe(
        self, measured: dict[str, Any], schema: RecordSchema
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        return self._stores_as(schema).describe(measured, schema)


def _order(batch: Staged) -> tuple[Any, ...]:
    return batch.order, sorted(batch.witnesses.values()), [reject.name for reject in batch.notes.rejects[:1]]


def _joint_listing(upstream: list[Upstream], batches: list[Staged]) -> Listing:
    notes, passed = Notes(), Counter[str]()
    for each in upstream:
        notes.add(each.listing.notes)
    for batch in batches:
        notes.add(batch.notes)
        passed.update(batch.passed)
    numbers = [each.listing.class_numbers for each in upstream]
    return Listing(
        notes,
        numbers[0] if numbers and all(own == numbers[0] for own in numbers) else None,
        passed=dict(passed),
        input_bytes=sum(each.listing.input_bytes or 0 for each in upstream) or None,
    )


def _classes(staged: columns.Column, kind: values.ValueType) -> pa.Array:
    """A list of class names for each record, or null."""
    dtype = kind.dtype if kind.family != "number" or kind.fractions else "int64"
    feature = Feature(
        "label", "int64" if dtype == values.EMPTY else dtype, "int64", (None,) * bool(kind.shape)
    )
    labels = values.stored_column(columns.whole(staged), kind, feature, len(staged))
    items, lengths = (
        columns.unlist(labels) if kind.shape else (labels.drop_null(), labels.is_valid().to_numpy(False))
    )
    names = class_names(items, keep_na=True)
    present = columns.offsets_of(names.is_valid().to_numpy(False))[columns.offsets_of(lengths)]
    missing = labels.is_null() if kind.shape else pa.array(np.diff(present) == 0)
    return pa.ListArray.from_arrays(pa.array(present, pa.int32()), names.drop_null(), mask=missing)


def _usable(staged: pa.Table, plan: RecordsPlan, notes: Notes) -> pa.Table:
    """Less the records that lack the image, the label or the mask that the others have."""

    def lacks(column: str) -> np.ndarray:
        return (
            staged[column].is_null().to_numpy()
            if column in staged.column_names
            else np.ones(len(staged), bool)
        )

    expected = pc.is_in(staged["split"], pa.array(plan.labelled, pa.string())).to_numpy()
    unlabelled = expected & lacks("classes" if plan.classes else LABEL)
    bare = lacks("image/kind") & (plan.schema.image is not None)
    masked = pc.is_in(
        staged["split"], pa.array(plan.masks.splits if plan.masks else (), pa.string())
    ).to_numpy()
    lost = bare | unlabelled | (masked & lacks(masks.STAGED))
    for row in np.flatnonzero(lost).tolist():
        name, split = (staged[key][row].as_py() for key in ("name", "split"))
        reason = "no label, in a labelled split" if unlabelled[row] else "no mask, in a split that has masks"
        reason = "it has no image, and other records have" if bare[row] else reason
        notes.rejects.append(Reject(name, reason, split, "rejected" if plan.schema.image else "unlabelled"))
    return staged.filter(~lost) if lost.any() else staged


def _ties(staged: pa.Table) -> dict[str, Any]:
    wanted = ("name", "named", "split", "group", "identity", "origin", "content", "thumbnail", "classes")
    return {key: staged[key] for key in wanted if key in staged.column_names}


def _stored(
    staged: pa.Table, batch: Staged, plan: RecordsPlan, features: list[Feature]
) -> dict[str, pa.Array]:
    stored = {}
    for feature in features:
        is_label = feature.name == plan.schema.label_column
        key = LABEL if is_label and not plan.classes else VALUE + feature.name
        kind = batch.types.get(key)
        if is_label and plan.classes and (feature.name == plan.schema.label or feature.storage == "bytes"):
            kind = None  # the classes fill it, once they are numbered
        column = columns.whole(staged[key]) if kind else None
        stored[feature.name] = values.stored_column(column, kind, feature, len(staged))
    return stored


def _named(refs: dict[str, Any]) -> dict[str, Any]:
    """A record with no name is called by its content. One with no origin is its own."""
    named, identity = refs.pop("named").to_numpy(), refs["identity"].to_numpy()
    if not named.all():
        own = mix(refs["hash"].to_numpy() + refs["origin"].to_numpy())
        if "classes" in refs:
            own = mix(own + value_hashes(columns.whole(refs["classes"])))
        names = pa.array([f"{value:016x}" for value in own.tolist()], pa.large_string())
        refs["name"] = pc.if_else(named, refs["name"], names)
        refs["identity"] = identity = np.where(named, identity, hash_texts(names))
    origin = refs["origin"].to_numpy()
    return refs | {"origin": np.where(origin, origin, identity)}
