"""Which columns of a label file hold the classes."""

import re
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common.formatting import some
from evenshard.errors import DataError
from evenshard.sources.annotations.column_values import is_list
from evenshard.sources.annotations.label_cells import PLURAL, as_texts

# The likeliest first.
_HEADERS = [
    re.compile(rf"(?i){word}([ _-]?(id|name)s?)?")
    for word in ("labels?", "class(es)?", "categor(y|ies)", "targets?", "tags?")
]
_PROSE = re.compile(
    r"(?i)(?!label|class|categ)(.*[ _-])?(te?xt|caption|prompt|description|sentence|comment|transcript(ion)?)s?"
)
_FLAGS = {"0", "1", "0.0", "1.0", "true", "false"}
_SENTENCE_WORDS = 4
_MANY_CLASSES = 100


def named_columns(table: Collection[str], wanted: tuple[str, ...], where: str) -> list[str]:
    """Those of --label, in any letter case."""
    chosen = []
    for label in wanted:
        fitting = [label] if label in table else [name for name in table if name.lower() == label.lower()]
        if not fitting:
            raise DataError(f'{where} has no column "{label}": beside the names it has {some(table, 20)}')
        chosen.append(fitting[0])
    return chosen


def usual_column(table: dict[str, pa.Array], declared: Collection[str], where: str) -> list[str]:
    """The column that its name, or the file's metadata, shows to be the label. Or none."""
    usual = [name for header in _HEADERS for name in table if header.fullmatch(name)]
    usual = [name for name in usual if name in declared or not _is_content(name, table[name])]
    if plainest := [name for name in usual if name.lower() in ("label", "labels")]:
        usual = plainest
    elif marked := [name for name in table if name in declared]:
        usual = marked
    # class_id beside class_name is one labelling.
    if any(not _same_partition(table[usual[0]], table[other]) for other in usual[1:]):
        raise _undecided(usual, where)
    return usual[:1]


def only_columns(table: dict[str, pa.Array], where: str) -> list[str]:
    """Where no header tells: the only column, or columns that all hold 0 and 1. None among captions alone."""
    candidates = [name for name, column in table.items() if not _is_content(name, column)]
    if not candidates or len(table) == 1 or all(map(are_flags, table.values())):
        return candidates
    raise _undecided(candidates, where)


def _undecided(names: list[str], where: str) -> DataError:
    return DataError(
        f"{where}: cannot tell which column holds the class ({some(names, 20)}). Pass --label COLUMN; or --label "
        "with several columns of 0 and 1, which are a class each; or --no-label to keep them all as features"
    )


def are_flags(column: pa.Array) -> bool:
    return not pa.types.is_nested(column.type) and not other_than_flags(column)


def other_than_flags(column: pa.Array) -> list[str]:
    return sorted({cell for cell in pc.unique(as_texts(column)).to_pylist() if cell.lower() not in _FLAGS})


def _is_content(name: str, column: pa.Array) -> bool:
    """Captions, transcripts and embeddings are no classes."""
    if is_list(column.type):
        return pa.types.is_floating(column.type.value_type) or bool(_PROSE.fullmatch(name))
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return "binary" in str(column.type) or pa.types.is_nested(column.type)
    texts = column.filter(pc.match_substring_regex(column, r"\pL\pL"))
    if 2 * len(texts) <= len(column) - column.null_count or _PROSE.fullmatch(name):
        return bool(_PROSE.fullmatch(name))
    distinct = len(pc.unique(texts))
    if distinct < 0.9 * len(texts) or PLURAL.fullmatch(name):
        return False
    if any(header.fullmatch(name) for header in _HEADERS):  # a few images may have a long class name each
        return distinct >= 10 and _are_sentences(texts)
    return distinct > _MANY_CLASSES or _are_sentences(texts)


def _are_sentences(texts: pa.Array) -> bool:
    return bool(pc.mean(pc.count_substring(texts, " ")).as_py() + 1 >= _SENTENCE_WORDS)


def _same_partition(one: pa.Array, other: pa.Array) -> bool:
    if pa.types.is_nested(one.type) or pa.types.is_nested(other.type):
        return False
    return bool(as_texts(one).dictionary_encode().indices.equals(as_texts(other).dictionary_encode().indices))
