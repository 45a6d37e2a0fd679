"""The PostgreSQL door against PostgreSQL itself, under the same clients.

The goals are a quarter of its rate for `select 1`, and ten million rows in no more time than it takes.
"""

import argparse
import re
import statistics
import subprocess
import time
from pathlib import Path

import psycopg

from . import ledger
from .served import serve

# The second is another statement each time, so it is parsed and planned each time.
SCRIPTS = {"`select 1`": "select 1;\n", "`select :n`": "\\set n random(1, 1000000000)\nselect :n;\n"}


def pgbench(url: str, script: str, mode: str, seconds: int) -> float:
    command = ["pgbench", "--no-vacuum", "--file=-", f"--protocol={mode}", "--client=4", f"--time={seconds}", url]
    report = subprocess.run(command, input=script, capture_output=True, text=True, check=True).stdout
    return float(re.findall(r"^tps = ([\d.]+)", report, re.MULTILINE)[0])


def fetch(url: str, binary: bool) -> float:
    """libpq takes the rows in chunks, and Python only counts them."""
    with psycopg.connect(url, autocommit=True) as connection:
        pg, rows, start = connection.pgconn, 0, time.perf_counter()
        pg.send_query_params(b"select * from ledger", None, result_format=binary)
        pg.set_chunked_rows_mode(10_000)
        while result := pg.get_result():
            rows += result.ntuples
        assert rows == ledger.ROWS, pg.error_message
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tukwila", type=Path, required=True)
    parser.add_argument("--seconds", type=int, default=3, help="of each run of pgbench")
    parser.add_argument("--runs", type=int, default=3, help="of each large result")
    options = parser.parse_args()

    with ledger.loaded() as (folder, postgres):
        catalog = f'tables.ledger.url = "{folder}/ledger.parquet"'
        with serve(options.tukwila, catalog, "--set", "reuse=off") as server:
            urls = postgres, f"postgres://tukwila:{server.password}@{server.pg}/tukwila?sslmode=disable"
            print("| Case | PostgreSQL | tukwila | Speed against it |\n|---|---|---|---|")
            for name, mode in ("`select 1`", "simple"), ("`select 1`", "prepared"), ("`select :n`", "simple"):
                theirs, ours = (pgbench(url, SCRIPTS[name], mode, options.seconds) for url in urls)
                print(f"| {name}, {mode} | {theirs:,.0f}/s | {ours:,.0f}/s | {ours / theirs:.2f}x |", flush=True)
            for form in "text", "binary":
                theirs, ours = (
                    statistics.median(fetch(url, form == "binary") for _ in range(options.runs)) for url in urls
                )
                print(f"| 10 million rows, {form} | {theirs:.2f} s | {ours:.2f} s | {theirs / ours:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
