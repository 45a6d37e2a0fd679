"""Ten million rows over Flight SQL, against the time that the library takes to produce them. The goal is 1.5x."""

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path

from .ledger import ROWS, loaded
from .served import Served, serve

GOAL = 1.5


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

    with loaded() as (folder, postgres):
        catalog = f"""
            tables.parquet.url = "{folder}/ledger.parquet"
            tables.csv.url = "{folder}/ledger.csv"
            sources.pg.url = "{postgres}"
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
