"""What a benchmark case is: a query, where its tables live, and the network in between."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

HOME = Path(os.environ.get("ARENA_HOME", "/var/tmp/tukwila-arena"))

Kind = Literal["file", "http", "s3", "postgres", "mysql", "sqlite", "api"]
Format = Literal["parquet", "csv"]


@dataclass(frozen=True)
class Link:
    """The network path to one site. All connections to the site share its bandwidth."""

    rtt_ms: float = 30
    mbit: float = 100
    # After `fault_after` bytes of replies: "cut" resets one connection, "die" resets
    # all and accepts no more, "hang" goes silent for good.
    fault: Literal["cut", "die", "hang"] | None = None
    fault_after: int = 0


@dataclass(frozen=True)
class Table:
    """Where one table of a query lives."""

    kind: Kind
    dataset: str
    name: str
    sites: tuple[str, ...] = ()  # the first is the primary, the rest are its mirrors
    format: Format = "parquet"
    shards: int = 0  # http: the table is split over this many files
    startup_s: float = 0  # postgres: every scan waits this long before its first row
    key: str = ""  # api: the column that the service can filter on


@dataclass(frozen=True)
class Case:
    name: str
    sql: str
    tables: dict[str, Table]
    links: dict[str, Link] = field(default_factory=dict)
    clock: Literal["last_row", "first_row"] = "last_row"
    memory_mb: int = 0
    limit_s: float = 0  # stands in for the ratio where no peer finishes


@dataclass(frozen=True)
class Suite:
    cases: list[Case]
    peers: tuple[str, ...]
    goal: float  # geometric mean of (best peer's time / tukwila's time)
    floor: float  # the same ratio, for the worst single case
