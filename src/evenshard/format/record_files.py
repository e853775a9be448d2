"""Finds other tools' TFRecord files."""

from collections.abc import Iterator

from evenshard.common.option_spec import Input
from evenshard.errors import DataError
from evenshard.format import record_scan, tfrecord
from evenshard.storage import files, own_output

_BESIDE = (
    ".json",
    ".jsonl",
    ".idx",
    ".index",
    ".txt",
    ".md",
    ".pb",
    ".pbtxt",
    ".csv",
    ".html",
    ".yaml",
    ".arrow",
)


def find(given: Input) -> Iterator[tuple[files.File, bool]]:
    """Each file, and whether it is meant as records: a README or an index beside them is not."""
    is_own = own_output.recognizer(datasets=False)
    for name, info in files.find(given, datasets=True):
        other = info.path != given.path and (files.is_clutter(name) or name.startswith("transform/"))
        # A dataset's statistics for TFDV are a TFRecord too.
        other |= info.path != given.path and not name.endswith(".tfrecord") and is_own(name, info.path)
        if info.problem and not other:
            raise DataError(f"cannot read {info.path}: {info.problem}")
        file = files.loose(name, info)
        if (
            not other
            and info.path != given.path
            and (name.lower().endswith(_BESIDE) or name.endswith("LICENSE"))
        ):
            other = not record_scan.is_tfrecord(file.read(0, tfrecord.HEAD))
        yield file, not other


def is_compressed(file: files.File) -> bool:
    start = file.read(0, tfrecord.HEAD)
    # A length can look like gzip.
    return not record_scan.is_tfrecord(start) and (files.is_compressed(start) or files.is_zlib(file))
