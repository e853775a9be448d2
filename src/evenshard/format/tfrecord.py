"""The TFRecord container: length, its checksum, payload, its checksum."""

import functools
import struct

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.format.interleave import fused, prefixed
from evenshard.format.rope import Rope

HEAD = 12
FRAMING = 16
MAX_RECORD = 2**31 - 1 - FRAMING  # protobuf's limit
_MASK_DELTA = 0xA282EAD8


def masked_crc(data: bytes | memoryview) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


@functools.lru_cache(1 << 16)
def head(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + struct.pack("<I", masked_crc(packed))


def framed(payloads: Rope) -> Rope:
    """Whole records, but for the last checksum, which `seal` fills in once the bytes are at hand."""
    return fused(prefixed(payloads, head).suffixed(bytes(4)))


def payload_crcs(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """What the last four bytes should be, for each of the records that lie end to end in `data`."""
    view, value = memoryview(data.data), google_crc32c.value
    payloads = map(view.__getitem__, map(slice, (offsets[:-1] + HEAD).tolist(), (offsets[1:] - 4).tolist()))
    crcs = np.fromiter(map(value, payloads), np.uint32, len(offsets) - 1)
    return (crcs >> 15 | crcs << 17) + np.uint32(_MASK_DELTA)


def seal(data: np.ndarray, offsets: np.ndarray) -> None:
    crcs = payload_crcs(data, offsets).astype("<u4")
    data[offsets[1:, None] - np.arange(4, 0, -1)] = crcs.view(np.uint8).reshape(-1, 4)


def index_text(sizes: np.ndarray) -> np.ndarray:
    """`offset size` lines, as DALI and the tfrecord package read them."""
    offset, size = (pa.array(n).cast(pa.string()) for n in (columns.offsets_of(sizes)[:-1], sizes))
    return columns.unbinary(pc.binary_join_element_wise(offset, " ", size, "\n", ""))[0]
