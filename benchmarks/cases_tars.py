"""open_tar on a tar of 100,000 members."""

from cases_images import tar_readers
from harness import Case

CASES = [
    Case(
        "tar-index-100k",
        "The first index of a tar of 100,000 JPEGs",
        tar_readers("index", 100_000, "tarfile"),
    ),
    Case(
        "tar-read-memory",
        "100,000 reads by name from that tar, with ratarmount's index in memory",
        tar_readers("read", 100_000, "ratarmount-memory", "pread"),
    ),
]
