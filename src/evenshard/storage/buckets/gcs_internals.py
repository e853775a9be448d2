"""Every use of the Cloud Storage client's private names. It is for speed, and does nothing if they change."""

import contextlib
from typing import Any


def widen_pool(client: Any, connections: int) -> None:
    """The client keeps ten connections, and would open and close one for each request beyond them."""
    with contextlib.suppress(AttributeError):
        for adapter in client._http.adapters.values():
            adapter.init_poolmanager(connections, connections)
