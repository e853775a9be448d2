"""Checks the flags that evenshard leaves to Beam."""

import difflib
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions

from evenshard.errors import UsageError
from evenshard.pipeline.flags import every_flag
from evenshard.transforms import beam_internals


class _Options(PipelineOptions):
    """Beam asks for a view some hundred times a graph, and would build an argument parser for each."""

    def view_as(self, cls: Any) -> Any:
        views = self.__dict__.setdefault("_views", {})
        return views.get(cls) or views.setdefault(cls, super().view_as(cls))


def pipeline_options(arguments: list[str], local: bool = False) -> PipelineOptions:
    """Beam would pass over a flag that it does not know, and a mistyped option would go unseen."""
    if arguments:
        from evenshard.pipeline import cluster  # noqa: F401  (it declares some of Flink's flags)

        unknown, known = beam_internals.unknown_flags(arguments)
        if unknown:
            flag = unknown[0].partition("=")[0]
            near = difflib.get_close_matches(flag, [*every_flag(), *known], 1)
            hint = f" (did you mean {near[0]}?)" if near and near[0] != flag else ""
            raise UsageError(f"neither this command nor Beam knows {flag}{hint}")
    return (_Options if local else PipelineOptions)(arguments)
