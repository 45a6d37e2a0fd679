"""Ten million rows over Flight SQL, against the time that the library takes to produce them. The goal is 1.5x."""

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path

import duckdb
from arena import servers
from arena.model import HOME, Table

from .served import Served, serve

ROWS = 10_000_000
GOAL = 1.5
DATA = f"""
    select n as id, (hash(n) % 100000)::int as customer, (hash(n, 1) % 1000000 / 100)::double as amount,
           date '2020-01-01' + (n % 2000)::int as day, 'order-' || hash(n, 2) % 1000000000 as reference
    from range({ROWS}) t(n)"""


def library(binary: Path, server: Served, sql: str, runs: int) -> list[float]:
    """EXPLAIN ANALYZE reads the library's stream of batches to its end, and drops them."""
    statements = ["-c", f"explain (analyze, format json) {sql}"] * runs
    command = [str(binary), "--catalog", str(server.catalog), "--set", "reuse=off", *statements]
    analyses = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
    assert all(analysis["rows"] == ROWS for analysis in analyses)
    return [analysis["took_ms"] / 1000 for analysis in analyses]


def flight(server: Served, sql: str, runs: int) -> list[float]:
    times = []
    with server.adbc() as connection:
        for _ in range(runs):
            with connection.cursor() as cursor:
                start = time.perf_counter()
                assert sum(batch.num_rows for batch in cursor.execute(sql).fetch_record_batch()) == ROWS
                times.append(time.perf_counter() - start)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tukwila", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=3, help="after one that warms up")
    options = parser.parse_args()

    folder = HOME / "data" / "ledger_100"
    folder.mkdir(parents=True, exist_ok=True)
    for file in folder / "ledger.parquet", folder / "ledger.csv":
        if not file.exists():
            duckdb.execute(f"copy ({DATA}) to '{file}' (use_tmp_file)")
    with servers.postgres() as port:
        table = Table("postgres", "ledger_100", "ledger")
        servers.load(port, table, "main")
        catalog = f"""
            tables.parquet.url = "{folder}/ledger.parquet"
            tables.csv.url = "{folder}/ledger.csv"
            sources.pg.url = "postgres://arena@127.0.0.1:{port}/{servers.database(table, "main")}?sslmode=disable"
        """
        with serve(options.tukwila, catalog, "--set", "reuse=off") as server:
            print("| Source | Library | Flight SQL | Ratio |\n|---|---|---|---|")
            for name, relation in ("PostgreSQL", "pg.ledger"), ("CSV", "csv"), ("Parquet", "parquet"):
                sql, runs = f"select * from {relation}", options.runs + 1
                alone = statistics.median(library(options.tukwila, server, sql, runs)[1:])
                served = statistics.median(flight(server, sql, runs)[1:])
                missed = "" if served <= GOAL * alone else " (over the goal)"
                print(f"| {name} | {alone:.2f} s | {served:.2f} s | {served / alone:.2f}x{missed} |", flush=True)


if __name__ == "__main__":
    main()
