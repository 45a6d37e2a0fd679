"""The server that tests/it/server/web has started."""

import json
import os
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

HTTP, FLIGHT, PASSWORD = os.environ["HTTP"], os.environ["FLIGHT"], os.environ["PASSWORD"]
FAILS_LATE, ENDLESS = os.environ["FAILS_LATE"], os.environ["ENDLESS"]
PATIENCE_S = 120


def fetch(path: str, body: object = None) -> bytes:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(HTTP + path, data, {"authorization": f"Bearer {PASSWORD}"})
    with urllib.request.urlopen(request, timeout=PATIENCE_S) as reply:
        return reply.read()


def wait_for(sql: str, state: str) -> dict[str, Any]:
    """Waits until the newest query with this text is in this state."""
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        query = next((query for query in json.loads(fetch("/v1/queries")) if query["sql"] == sql), None)
        if query and query["state"] == state:
            return query
        time.sleep(0.05)
    raise TimeoutError(f"`{sql}` never was {state}")


@contextmanager
def fails(words: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if words not in f"{type(error).__name__}: {error}":
            raise
    else:
        raise AssertionError(f"nothing failed with `{words}`")
