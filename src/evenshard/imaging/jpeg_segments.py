"""The segments of a JPEG, and the same JPEG without what libjpeg warns of for no harm."""

import re
from collections.abc import Iterator

from evenshard.errors import BadRecord

BASELINE, SCAN, END = 0xC0, 0xDA, 0xD9
FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")  # one that ends a scan or starts a segment


def next_marker(data: bytes, at: int) -> int:
    found = _MARKER.search(data, at)
    if found is None:
        raise IndexError
    if data[found.start() + 1] < 0xC0:
        raise BadRecord("a damaged JPEG: it holds a marker that no JPEG has")
    return found.start()


def frame_start(data: bytes) -> int:
    """Where the segment with the picture's size begins. That of an EXIF thumbnail is passed over."""
    try:
        at = 2
        while data[at] != 0xFF or (marker := data[at + 1]) not in FRAMES:
            is_segment = data[at] == 0xFF and (0xDB <= marker < 0xFF or marker in (0xC4, 0xCC))
            at = at + 2 + (data[at + 2] << 8 | data[at + 3]) if is_segment else next_marker(data, at + 1)
        if at + 9 > len(data):
            raise IndexError
    except IndexError:
        raise BadRecord("a JPEG cut short in its header") from None
    return at


def _segments(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each marker, its segment, and the bytes between that and the next."""
    try:
        at = next_marker(data, 2)
        while data[at + 1] != END:
            end = at + 2 + max(2, data[at + 2] << 8 | data[at + 3])
            following = next_marker(data, end)
            yield data[at + 1], data[at:end], data[end:following]
            at = following
    except IndexError:
        raise BadRecord("a JPEG cut short") from None


def tidied(data: bytes, spared: int) -> bytes:
    """Less stray bytes between segments, filler after scans, and metadata that libjpeg frowns on."""
    pieces, sequential = [b"\xff\xd8"], True
    for marker, segment, after in _segments(data):
        sequential = sequential and marker not in (0xC2, 0xCA)
        if marker == SCAN:
            # Some phones put zeros where a sequential scan must say 0 to 63.
            pieces.append(segment[:-3] + b"\x00\x3f\x00" if sequential else segment)
            kept = len(after.rstrip(after[-1:]))
            pieces.append(after[: kept + spared] if len(after) - kept > 1 else after)
        elif marker == 0xE0 and segment[4:9] == b"JFIF\0":
            pieces.append(segment[:9] + b"\x01" + segment[10:])
        elif marker < 0xE0 or marker == 0xEE:  # Adobe's segment says what the colours mean
            pieces.append(segment)
    return b"".join([*pieces, b"\xff\xd9"])
