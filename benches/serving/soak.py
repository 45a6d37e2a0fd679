"""Many clients at all three doors, over mirrors that fail in turn. No answer may be wrong, and nothing may grow."""

import argparse
import asyncio
import itertools
import json
import random
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import duckdb
import psycopg
from adbc_driver_flightsql import dbapi
from arena import servers
from arena.link import Proxy
from arena.model import HOME, Link, Table

from .served import Served, serve

ORDERS = 20_000
FAULT_S = 4  # longer than the built-in rules wait for a silent mirror
SAMPLE_S = 2
SLACK = 1.15  # how much a median may rise from the second quarter of the run to the last

Rows = list[tuple]
Ask = Callable[[str], Rows]


def question(dice: random.Random) -> tuple[str, Rows]:
    """A query and its answer. Order n has the total 7n mod 1000, and its parcel took n mod 11 days."""
    first = dice.randrange(ORDERS)
    ids = range(first, min(first + dice.randrange(1, 3000), ORDERS))
    where = f"where id between {ids[0]} and {ids[-1]}"
    match dice.randrange(3):
        case 0:
            return f"select id, total from shop.sales {where} order by id", [(n, 7 * n % 1000) for n in ids]
        case 1:
            return f"select count(*), sum(days) from parcels p(id, days) {where}", [
                (len(ids), sum(n % 11 for n in ids))
            ]
        case _:
            sql = f"select count(*), sum(total * days) from shop.sales join parcels on id = order_id {where}"
            return sql, [(len(ids), sum(7 * n % 1000 * (n % 11) for n in ids))]


@contextmanager
def over_http(server: Served) -> Iterator[Ask]:
    def ask(sql: str) -> Rows:
        with closing(HTTPConnection(server.http)) as http:
            http.request("POST", "/v1/query", json.dumps({"sql": sql}), {"authorization": f"Bearer {server.password}"})
            result = json.load(http.getresponse())
        if "error" in result:
            raise RuntimeError(result["error"]["message"])
        return [tuple(row.values()) for row in result["rows"]]

    yield ask


@contextmanager
def over_flight(server: Served) -> Iterator[Ask]:
    with server.adbc() as connection, connection.cursor() as cursor:
        yield lambda sql: cursor.execute(sql).fetchall()


@contextmanager
def over_pg(server: Served) -> Iterator[Ask]:
    with psycopg.connect(f"postgres://tukwila:{server.password}@{server.pg}/tukwila", autocommit=True) as connection:
        yield lambda sql: connection.execute(sql).fetchall()


DOORS = {"http": over_http, "flight": over_flight, "pg": over_pg}


class Mirror(Proxy):
    """A link whose fault comes and goes."""

    fault: str | None = None
    faults = 0

    async def _inject_fault(self) -> None:
        if self.fault:
            self.faults += 1
            while self.fault == "hang":
                await asyncio.sleep(0.2)
            raise ConnectionResetError


@dataclass
class Soak:
    server: Served
    until: float
    pause_s: float
    answers: list[tuple[str, str, float]] = field(default_factory=list)  # door, verdict, seconds
    samples: list[dict[str, float]] = field(default_factory=list)

    def client(self, seed: int, door: str) -> None:
        """It connects anew every few queries, so that what a connection leaves behind adds up."""
        dice = random.Random(seed)
        while time.monotonic() < self.until:
            try:
                with DOORS[door](self.server) as ask:
                    for _ in range(10):
                        time.sleep(dice.uniform(0, 2 * self.pause_s))
                        if (start := time.monotonic()) > self.until:
                            break
                        sql, answer = question(dice)
                        verdict = "right" if ask(sql) == answer else f"WRONG: {sql}"
                        self.answers.append((door, verdict, time.monotonic() - start))
            except (OSError, HTTPException, RuntimeError, dbapi.Error, psycopg.Error) as error:
                self.answers.append((door, f"error: {error}"[:200], 0))

    async def sample(self, mirrors: list[Mirror]) -> None:
        process = Path(f"/proc/{self.server.pid}")
        while time.monotonic() < self.until:
            memory = int((process / "status").read_text().split("VmRSS:")[1].split()[0]) / 1024
            descriptors, connections = len(list((process / "fd").iterdir())), sum(len(m.connections) for m in mirrors)
            self.samples.append({"Memory, MiB": memory, "Descriptors": descriptors, "Source connections": connections})
            await asyncio.sleep(SAMPLE_S)

    def report(self) -> bool:
        for (door, verdict), count in sorted(Counter(answer[:2] for answer in self.answers).items()):
            print(f"{count:8} {door:7} {verdict}")
        times = statistics.quantiles((seconds for _, verdict, seconds in self.answers if verdict == "right"), n=100)
        print(f"median {times[49]:.3f} s, 99th percentile {times[98]:.2f} s\n")
        print("| Median (most) by quarter | 1 | 2 | 3 | 4 |\n|---|---|---|---|---|")
        is_flat, length = True, len(self.samples) // 4
        for name in self.samples[0]:
            quarters = [[sample[name] for sample in self.samples[n * length :][:length]] for n in range(4)]
            print(f"| {name} |", *(f"{statistics.median(each):.0f} ({max(each):.0f}) |" for each in quarters))
            is_flat &= statistics.median(quarters[3]) <= SLACK * statistics.median(quarters[1]) + 5
        return is_flat and all(verdict == "right" for _, verdict, _ in self.answers)


async def misbehave(copies: list[Mirror], dice: random.Random) -> None:
    """One copy of a source at a time resets or hangs, and then all are well for as long."""
    while True:
        mirror = dice.choice(copies)
        for mirror.fault in dice.choice(["reset", "hang"]), None:
            await asyncio.sleep(FAULT_S)


async def run(options: argparse.Namespace, postgres: int, nginx: int) -> bool:
    folder = HOME / "data" / "soak_100"
    folder.mkdir(parents=True, exist_ok=True)
    duckdb.execute(f"copy (select n id, 7 * n % 1000 total from range({ORDERS}) t(n)) to '{folder}/sales.parquet'")
    duckdb.execute(f"copy (select n order_id, n % 11 as days from range({ORDERS}) t(n)) to '{folder}/parcels.csv'")
    sales = Table("postgres", "soak_100", "sales")
    servers.load(postgres, sales, "shop")

    databases, hosts = ([Mirror(Link(rtt_ms=4, mbit=1000), port) for _ in range(3)] for port in (postgres, nginx))
    for mirror in databases + hosts:
        await mirror.start()
    shop = [f"postgres://arena@127.0.0.1:{m.port}/{servers.database(sales, 'shop')}?sslmode=disable" for m in databases]
    parcels = [f"http://127.0.0.1:{mirror.port}/soak_100/parcels.csv" for mirror in hosts]
    catalog = f"""
        sources.shop = {{ url = "{shop[0]}", mirrors = {shop[1:]} }}
        tables.parcels = {{ url = "{parcels[0]}", mirrors = {parcels[1:]} }}
    """
    with serve(options.tukwila, catalog, "--set", "reuse=off") as server:
        soak = Soak(server, time.monotonic() + options.minutes * 60, options.clients / options.rate)
        doors = zip(range(options.clients), itertools.cycle(options.doors.split(",")))
        clients = [threading.Thread(target=soak.client, args=door, daemon=True) for door in doors]
        for client in clients:
            client.start()
        faults = [
            asyncio.create_task(misbehave(copies, random.Random(n))) for n, copies in enumerate([databases, hosts])
        ]
        await soak.sample(databases + hosts)
        for client in clients:
            await asyncio.to_thread(client.join)
        for task in faults:
            task.cancel()
    print(f"{sum(mirror.faults for mirror in databases + hosts)} source connections were reset or hung")
    return soak.report()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tukwila", type=Path, required=True)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--rate", type=float, default=20, help="queries a second from all clients, at most")
    parser.add_argument("--doors", default=",".join(DOORS))
    with servers.postgres() as postgres, servers.nginx() as nginx:
        passed = asyncio.run(run(parser.parse_args(), postgres, nginx))
    raise SystemExit(None if passed else "a query failed or was wrong, or something grew")


if __name__ == "__main__":
    main()
