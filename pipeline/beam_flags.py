"""Checks the flags that evenshard leaves to Beam."""

import argparse
import difflib
from typing import Any, NoReturn

from apache_beam.options.pipeline_options import PipelineOptions, _BeamArgumentParser

from evenshard.errors import UsageError
from evenshard.pipeline.flags import every_flag


class _Parser(_BeamArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


class _Options(PipelineOptions):
    """Beam asks for a view some hundred times a graph, and would build an argument parser for each."""

    def view_as(self, cls: Any) -> Any:
        views = self.__dict__.setdefault("_views", {})
        return views.get(cls) or views.setdefault(cls, super().view_as(cls))


def pipeline_options(arguments: list[str], local: bool = False) -> PipelineOptions:
    """Beam would pass over a flag that it does not know, and a mistyped option would go unseen."""
    if arguments:
        from evenshard.pipeline import cluster  # noqa: F401  (it declares some of Flink's flags)

        parser = _Parser(allow_abbrev=False, conflict_handler="resolve")
        for options in PipelineOptions.__subclasses__():
            options._add_argparse_args(parser)
        try:
            unknown = parser.parse_known_args(arguments)[1]
        except argparse.ArgumentError as error:
            raise UsageError(str(error)) from None
        if unknown:
            flag = unknown[0].partition("=")[0]
            near = difflib.get_close_matches(flag, [*every_flag(), *parser._option_string_actions], 1)
            hint = f" (did you mean {near[0]}?)" if near and near[0] != flag else ""
            raise UsageError(f"neither this command nor Beam knows {flag}{hint}")
    return (_Options if local else PipelineOptions)(arguments)
