"""What Dataflow runs to make the job's graph. Parameters and Beam's flags all arrive as --name=value."""

import json
import os
import sys
from typing import Any

from parameters import KINDS, Parameter, parameters

import evenshard
from evenshard.sources.options import Build


def _value(name: str, text: str, parameter: Parameter) -> Any:
    if parameter.flag.metavar is None:
        if text not in ("true", "false"):
            raise evenshard.UsageError(f'{name} is "{text}": give true or false')
        return text == "true"
    if not parameter.flag.many:
        return text
    if not text.replace(" ", "").startswith('["'):
        return [text]
    try:
        return json.loads(text)
    except ValueError as error:
        raise evenshard.UsageError(f'{name} is no JSON list such as ["a", "b"]: {error}') from None


def launch(arguments: list[str]) -> None:
    ours = {"kind", "output"}.union(*map(parameters, [*KINDS.values(), Build]))
    given, beam_args = {}, []
    for argument in arguments:
        name, _, text = argument.removeprefix("--").partition("=")
        if name not in ours:
            beam_args.append(argument)
        elif text:  # a field that was left empty
            given[name] = text
    kind, output = given.pop("kind", ""), given.pop("output", "")
    if kind not in KINDS or "input" not in given:
        raise evenshard.UsageError(f"give input, output and kind, which is one of {', '.join(KINDS)}")
    read, write = (
        {
            p.option: _value(name, given.pop(name), p)
            for name, p in parameters(options).items()
            if name in given
        }
        for options in (KINDS[kind], Build)
    )
    if given:
        raise evenshard.UsageError(f"kind={kind} does not take {min(given)}")
    if image := os.environ.get("EVENSHARD_WORKER_IMAGE"):
        beam_args = [f"--sdk_container_image={image}", "--sdk_location=container", *beam_args]
    evenshard.build(KINDS[kind](**read), output, beam_args=beam_args, **write)


if __name__ == "__main__":
    try:
        launch(sys.argv[1:])
    except evenshard.EvenshardError as error:
        print(f"evenshard: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
