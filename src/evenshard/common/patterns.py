"""Name patterns such as `{label}_*.jpg` and `depth/{id}.png`."""

import re
from typing import Any

from evenshard.errors import UsageError


class NamePattern:
    """Matches the end of a path, whole folders at a time, in any letter case. `*` stays within one folder."""

    def __init__(self, text: str, field: str) -> None:
        self.text = text.replace("\\", "/").removeprefix("./")
        before, found, after = self.text.partition("{" + field + "}")
        if not found or "{" in before + after or self.text.count("*") > 4:
            raise UsageError(f"the pattern '{text}' must hold {{{field}}} once, and * at most four times")
        # An id may span folders below the pattern's own: rgb/{id}.jpg matches rgb/cats/1.jpg.
        inner = ".+?" if field == "id" and "/" in before else "[^/]+?"
        # A label takes all it can (great_dane_7), and a group the least, as a larger group cannot leak.
        inner = "[^/]+" if field == "label" else inner
        self.literal = len((before + after).replace("*", ""))
        self._regex = re.compile(
            f"((?:[^/]*/)*){_wildcards(before)}({inner}){_wildcards(after)}", re.IGNORECASE | re.DOTALL
        )

    def match(self, name: str) -> tuple[str, str] | None:
        """The folders before the pattern, and the field's value."""
        match = self._regex.fullmatch(name)
        return (match[1], match[2]) if match else None

    def value(self, name: str) -> str | None:
        match = self.match(name)
        return match[1] if match else None

    def values(self, names: Any) -> Any:
        """As `value`, for an Arrow column."""
        import pyarrow as pa  # options import this file, and must be quick

        return pa.array(map(self.value, names.to_pylist()), pa.string(), size=len(names))


def _wildcards(text: str) -> str:
    return "[^/]*".join(map(re.escape, text.split("*")))
