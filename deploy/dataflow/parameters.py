"""The template's parameters, made from the options' declarations. Run it to write metadata.json."""

import dataclasses
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from evenshard.common.option_spec import Flag
from evenshard.pipeline.flags import SOURCES, described
from evenshard.sources.options import Build

KINDS = {source.kind: source for source in SOURCES}
# Beam has options of these names, and the service itself passes --labels.
RENAMED = {"label": "label_column", "labels": "labels_file", "update": "update_dataset"}


@dataclasses.dataclass(frozen=True)
class Parameter:
    option: str
    default: Any
    flag: Flag


def parameters(options: Any) -> dict[str, Parameter]:
    return {
        RENAMED.get(name, name): Parameter(name, default, flag)
        for name, default, flag in options.flags()
        if name != "dry_run"
    }


def _help(parameter: Parameter) -> str:
    text = described(parameter.default, parameter.flag)
    if parameter.default is True:  # the help of such a switch is written for its --no- form
        return f"false: {text}"
    return text + ("; several as a JSON list" if parameter.flag.many else "")


def _entry(name: str, help: str, optional: bool, pattern: str | None) -> dict[str, Any]:
    entry = {
        "name": name,
        "label": name.replace("_", " ").capitalize(),
        "helpText": help,
        "paramType": "TEXT",
    }
    return entry | {"isOptional": optional} | ({"regexes": [pattern]} if pattern else {})


def metadata() -> dict[str, Any]:
    entries = [
        _entry("kind", f"what to read: {', '.join(KINDS)}", False, f"^({'|'.join(KINDS)})$"),
        _entry("output", "the dataset's folder, in gs:// or s3://", False, "^(gs|s3)://.+$"),
    ]
    uses: dict[str, dict[str, Parameter]] = defaultdict(dict)
    for kind, options in {**KINDS, "": Build}.items():
        for name, parameter in parameters(options).items():
            uses[name][kind] = parameter
    for name, by_kind in uses.items():
        kinds: dict[str, list[str]] = defaultdict(list)
        for kind, parameter in by_kind.items():
            kinds[_help(parameter)].append(kind)
        help = " ".join(
            f"For {', '.join(each)}: {text}." if each[0] else text for text, each in kinds.items()
        )
        switch = not any(parameter.flag.metavar for parameter in by_kind.values())
        entries.append(_entry(name, help, name != "input", "^(true|false)$" if switch else None))
    return {
        "name": "evenshard",
        "description": "Images, tables, arrays or TFRecords to checked, balanced, indexed TFRecord shards.",
        "parameters": entries,
    }


if __name__ == "__main__":
    Path(__file__).with_name("metadata.json").write_text(json.dumps(metadata(), indent=2) + "\n")
