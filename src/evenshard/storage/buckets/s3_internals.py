"""Every use of botocore's private names. They are for speed, and are done without if they change."""

import contextlib
import datetime
from collections.abc import Callable
from typing import Any

import botocore.utils


def sender(client: Any) -> Callable[[Any], Any] | None:
    """What sends a prepared request over the client's own connections."""
    try:
        return client._endpoint.http_session.send
    except AttributeError:
        return None


def parse_times_quickly(session: Any) -> None:
    """The client's own parser takes most of the time of a listing."""
    with contextlib.suppress(AttributeError, ValueError):
        session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_time)


def _time(text: str) -> datetime.datetime:
    try:
        return datetime.datetime.fromisoformat(text)
    except (TypeError, ValueError):
        return botocore.utils.parse_timestamp(text)
