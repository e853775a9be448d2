"""The names of files: their one spelling, and which are never data."""

import os
import re
import unicodedata

# What file managers and notebooks leave behind, and all that is hidden.
CLUTTER = re.compile(r"(?i)(?:^|/)(?:\.[^./]|__MACOSX/|@eaDir/|thumbs\.db$|desktop\.ini$)")
_SIGNS_OF_CLUTTER = (b"/.", b"__macosx", b"@eadir", b"thumbs.db", b"desktop.ini")


def text_name(name: str | bytes) -> str:
    """One spelling for a file's name: valid Unicode, with accents composed."""
    if name.isascii():
        return str(name) if isinstance(name, str) else name.decode()
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def is_clutter(name: str) -> bool:
    return CLUTTER.search(name) is not None


def may_hold_clutter(names: list[bytes]) -> bool:
    """A quick look at all of them at once."""
    joined = b"/" + b"/".join(names).lower()
    return any(sign in joined for sign in _SIGNS_OF_CLUTTER)
