"""Sets a case up behind fresh links, and runs one engine on it."""

import asyncio
import tempfile
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from . import answers, api, databases, datasets, engines, servers
from .link import Proxy
from .model import HOME, Case, Table


@dataclass
class Outcome:
    seconds: float | None = None
    problem: str = ""
    wire_mb: float = 0
    connections: int = 0
    peak_mb: float = 0


class Stage:
    def __init__(self, postgres_port: int, http_port: int) -> None:
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        self.ports = {"postgres": postgres_port, "http": http_port, "s3": http_port, "api": self._await(api.start())}

    def run(self, case: Case, want: list, engine: Callable[[dict], dict]) -> Outcome:
        with self.job(case) as (job, proxies):
            try:
                result = engine(job)
            except engines.EngineFailed as failure:
                return Outcome(problem=str(failure))
        if not answers.same(result["rows"], want):
            return Outcome(problem=f"WRONG ({len(result['rows'])} rows, {len(want)} expected)")
        return Outcome(
            seconds=result[case.clock],
            wire_mb=sum(p.down.sent + p.up.sent for p in proxies) / 1e6,
            connections=max((p.peak_connections for p in proxies), default=0),
            peak_mb=result.get("peak_mb", 0),
        )

    @contextmanager
    def job(self, case: Case) -> Iterator[tuple[dict, list[Proxy]]]:
        if any(table.kind == "mysql" for table in case.tables.values()):
            self.ports["mysql"] = databases.mariadb()
        proxies = {site: Proxy(case.links[site], self.ports[t.kind]) for t in case.tables.values() for site in t.sites}
        for proxy in proxies.values():
            self._await(proxy.start())
        try:
            with tempfile.TemporaryDirectory(dir=HOME) as scratch:
                yield (
                    {
                        "sql": case.sql,
                        "clock": case.clock,
                        "memory_mb": case.memory_mb,
                        "scratch": scratch,
                        "local_postgres": f"postgres://arena@127.0.0.1:{self.ports['postgres']}/postgres",
                        "tables": {name: self._place(table, proxies) for name, table in case.tables.items()},
                    },
                    list(proxies.values()),
                )
        finally:
            for proxy in proxies.values():
                self._await(proxy.stop())

    def _place(self, table: Table, proxies: dict[str, Proxy]) -> dict:
        copies = [self._urls(table, site, proxies[site].port) for site in table.sites]
        if table.kind == "sqlite":
            copies = [[f"sqlite://{databases.sqlite(table)}"]]
        served = api.rows(table.dataset, table.name) if table.kind == "api" else []
        return {
            "kind": table.kind,
            "format": table.format,
            "site": table.sites[0] if table.sites else table.kind,
            "relation": servers.relation(table),
            "urls": copies[0] if copies else [str(datasets.file(table.dataset, table.name, table.format))],
            "mirrors": [urls[0] for urls in copies[1:]],
            "key": table.key,
            "pages": api.page_count(served),
            "columns": list(served[0]) if served else [],
        }

    def _urls(self, table: Table, site: str, port: int) -> list[str]:
        if table.kind == "postgres":
            servers.load(self.ports["postgres"], table, site)
            return [f"postgres://arena@127.0.0.1:{port}/{servers.database(table, site)}?sslmode=disable"]
        if table.kind == "mysql":
            databases.load_mariadb(table)
            return [f"mysql://root@127.0.0.1:{port}/{table.dataset}"]
        if table.kind == "api":
            api.index(table.dataset, table.name, table.key)
            paths = [f"{table.name}/{table.key}"]
        elif table.shards:
            paths = [path.name for path in datasets.shards(table.dataset, table.name, table.format, table.shards)]
        else:
            paths = [datasets.file(table.dataset, table.name, table.format).name]
        return [f"http://127.0.0.1:{port}/{table.dataset}/{path}" for path in paths]

    def _await(self, coroutine: Coroutine) -> Any:
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()
