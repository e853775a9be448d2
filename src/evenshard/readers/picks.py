"""`x=` and `y=`: the keys that a reader gives in place of the whole dict."""

from collections.abc import Iterable, Sequence
from typing import Any

from evenshard.common.formatting import some
from evenshard.errors import UsageError
from evenshard.readers.fields import Field, Fixed, Listed, dtype_of
from evenshard.readers.keys import BOX_COUNT, Keymap

Keys = str | Sequence[str]


class Picks:
    def __init__(self, keymap: Keymap, x: Keys | None, y: Keys | None) -> None:
        if y is not None and x is None:
            raise UsageError("y= needs x=: name the key of the model's input too")
        self._keymap = keymap
        # What was asked for, and the key that each of its names stands for.
        self._picks: list[tuple[Keys, dict[str, str]]] = []
        if x is not None:
            self._picks.append((x, {name: name for name in _listed(x)}))
        if y is not None:
            self._picks.append((y, {name: self._target(name) for name in _listed(y)}))
        self.keys = [key for _, keys in self._picks for key in keys.values()]

    def _target(self, name: str) -> str:
        """In `y=`, the label column stands for the class numbers."""
        if name != self._keymap.label_column:
            return name
        if self._keymap.label is None:
            raise UsageError(f'y="{name}": this split has no labels')
        return self._keymap.label

    def wants(self, keys: Iterable[str]) -> bool:
        return not self.keys or any(key in self.keys for key in keys)

    def apply(self, batch: dict[str, Any]) -> Any:
        if not self._picks:
            return batch
        picked = tuple(
            batch[keys[asked]] if isinstance(asked, str) else {name: batch[key] for name, key in keys.items()}
            for asked, keys in self._picks
        )
        return picked if len(picked) == 2 else picked[0]

    def check_known(self, known: Sequence[str]) -> None:
        for key in [key for key in self.keys if key not in known]:
            why = "this split has no labels" if key in ("label", self._keymap.label_column) else "no such key"
            raise UsageError(f'"{key}": {why}; the keys are {some(known, 30)}')

    def check_fillers(self, fields: Iterable[Field], padded: Sequence[Listed]) -> None:
        """A 0 that stands for nothing never leaves without the key that says so."""
        for field in fields:
            if isinstance(field, Fixed) and field.mask and dtype_of(field.feature).kind in "iub":
                needed, what, other = field.mask, "is missing from some records, where it would read as 0", ""
            elif isinstance(field, Listed) and field in padded and field.count != BOX_COUNT:
                needed, what = field.count, "is a list that batches pad"
                other = ", or pass num_classes=" if field.key == self._keymap.label else ""
            else:
                continue
            if field.key in self.keys and needed not in self.keys:
                raise UsageError(f'"{field.key}" {what}: ask for "{needed}" beside it{other}')


def _listed(keys: Keys) -> list[str]:
    if isinstance(keys, str):
        return [keys]
    if not (isinstance(keys, Sequence) and keys and all(isinstance(key, str) for key in keys)):
        raise UsageError(f"x= and y= take a key or a list of keys, not {keys!r}")
    return list(keys)
