"""Errors that are shown to the user as they are, with no traceback."""


class EvenshardError(Exception):
    """The message gives the place, the value and the remedy."""

    exit_status = 1


class DataError(EvenshardError, ValueError):
    """The data, or the run, failed."""


class UsageError(EvenshardError, ValueError):
    """The call was wrong."""

    exit_status = 2


class BadRecord(DataError):
    """One input cannot be used. A build lists it in rejects.jsonl and goes on."""
