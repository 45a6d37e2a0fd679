"""Prints 10 million rows as CSV, beside DuckDB's COPY. See docs/performance.md."""

import argparse
import filecmp
import os
import subprocess
import tempfile
import time
from pathlib import Path

import duckdb

ROWS = """
select i as id, (hash(i) % 1000000)::int as customer, ((hash(i, 1) % 10000000) / 100)::decimal(12, 2) as total,
       date '2020-01-01' + (hash(i, 2) % 2000)::int as placed,
       ['open', 'shipped', 'lost, then found', null][1 + (hash(i, 3) % 4)::int] as status,
       'note ' || hash(i, 4) as note
from range({rows}) t(i)
"""


def tukwila(binary: str, source: Path, target: Path) -> tuple[float, float]:
    """The seconds from its start to its exit, and its peak memory in MiB."""
    with target.open("wb") as out:
        began = time.perf_counter()
        process = subprocess.Popen([binary, "--format", "csv", "-c", f"from '{source}'"], stdout=out)
        peak = 0.0
        # The peak that wait4 gives would include what this process held when it forked.
        while process.poll() is None:
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak = max([peak, *(int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM"))])
            time.sleep(0.005)
        if process.returncode:
            raise SystemExit("tukwila failed")
        return time.perf_counter() - began, peak


def copy(source: Path, target: Path, *, ordered: bool) -> float:
    """The seconds that DuckDB takes, once it is loaded."""
    db = duckdb.connect(config={"preserve_insertion_order": ordered})
    began = time.perf_counter()
    db.execute(f"copy (from '{source}') to '{target}'")
    return time.perf_counter() - began


def same_lines(one: Path, other: Path) -> bool:
    for path in (one, other):
        subprocess.run(["sort", "-o", path, path], check=True, env={**os.environ, "LC_ALL": "C"})
    return filecmp.cmp(one, other, shallow=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tukwila", required=True)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            source, ours, theirs = (Path(folder, name) for name in ("rows.parquet", "ours.csv", "theirs.csv"))
            duckdb.execute(f"copy ({ROWS.format(rows=rows)}) to '{source}'")
            runs, peer = [], []
            for _ in range(options.runs):
                ours.unlink(missing_ok=True)
                runs.append(tukwila(options.tukwila, source, ours))
                for ordered in (True, False):
                    theirs.unlink(missing_ok=True)
                    peer.append(copy(source, theirs, ordered=ordered))
            if not same_lines(ours, theirs):
                raise SystemExit("the two files differ")
            seconds, peak = min(seconds for seconds, _ in runs), max(peak for _, peak in runs)
            print(f"{rows:,} rows: tukwila {seconds:.2f} s in {peak:.0f} MiB, DuckDB {min(peer):.2f} s")


if __name__ == "__main__":
    main()
