"""Starts tukwila or a peer on a job, and returns its rows and timings."""

import contextlib
import csv
import json
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

from . import api, trino_server
from .model import HOME

CORES = os.cpu_count() or 1
DUCKDB_PYTHON = HOME / "venv-duckdb/bin/python"

# name: (peer, interpreter, threads). Both DuckDB and ClickHouse hide network waits
# behind threads, so each also runs with many more of them than there are cores.
PEERS: dict[str, tuple[str, str | Path, int]] = {
    "duckdb": ("duckdb", DUCKDB_PYTHON, CORES),
    "duckdb-16t": ("duckdb", DUCKDB_PYTHON, 16),
    "clickhouse": ("clickhouse", sys.executable, CORES),
    "clickhouse-16t": ("clickhouse", sys.executable, 16),
    "datafusion": ("datafusion", sys.executable, CORES),
    "postgres_fdw": ("postgres_fdw", sys.executable, CORES),
    "trino": ("trino", sys.executable, CORES),
}


class EngineFailed(Exception):
    pass


def run_peer(name: str, job: dict, timeout: float) -> dict:
    peer, python, threads = PEERS[name]
    if peer == "trino":
        job = job | {"trino_port": trino_server.port()}
    try:
        done = subprocess.run(
            [python, "-I", Path(__file__).with_name("peer.py")],
            input=json.dumps(job | {"peer": peer, "threads": threads}),
            capture_output=True,
            text=True,
            timeout=timeout,
            cwd=job["scratch"],
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise EngineFailed("timeout") from None
    if done.returncode != 0:
        raise EngineFailed(done.stderr.strip()[-400:] or f"exit {done.returncode}")
    return json.loads(done.stdout)


def catalog(job: dict) -> str:
    """The job's tables in tukwila's catalog format."""
    sections: dict[str, dict] = {}
    for name, table in job["tables"].items():
        urls = table["urls"]
        place = {"url": urls if len(urls) > 1 else urls[0]} | (
            {"mirrors": table["mirrors"]} if table["mirrors"] else {}
        )
        if table["kind"] == "s3":
            endpoint, key = urls[0].split("/", 3)[2:]
            place = {"url": f"s3://{key}", "s3.endpoint": f"http://{endpoint}"}
            place |= {"s3.access_key_id": "arena", "s3.secret_access_key": "arena"}
        if table["kind"] in ("postgres", "mysql", "sqlite"):
            sections[f"sources.{table['site']}"] = place
            place = {"source": table["site"], "table": table["relation"]}
        sections[f"tables.{name}"] = place
        if table["kind"] == "api":
            sections[f"tables.{name}.rest"] = {"rows": "/data", "concurrency": 16}
            sections[f"tables.{name}.rest.paging"] = {"style": "page", "param": "page", "total_pages": "/pages"}
            sections[f"tables.{name}.rest.lookup.{table['key']}"] = {"param": table["key"], "max_values": api.MAX_KEYS}
    return "\n".join(
        f"[{section}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        for section, keys in sections.items()
    )


def watch(process: subprocess.Popen, deadline: float, peaks: list[float]) -> None:
    """Kills the process at the deadline. Its peak memory comes from /proc: rusage would count ours too."""
    while process.returncode is None:
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            peaks += [int(kib) / 1024 for kib in re.findall(r"VmHWM:\s+(\d+)", status)]
        if time.perf_counter() > deadline:
            process.kill()
        time.sleep(0.05)


def run_tukwila(command: list[str], job: dict, timeout: float) -> dict:
    """Timed from outside, process start included, with an empty home: nothing is remembered."""
    scratch = Path(job["scratch"])
    (scratch / "tukwila.toml").write_text(catalog(job))
    limit = ["--memory-limit", f"{job['memory_mb']}MiB"] if job["memory_mb"] else []
    command = [*command, "--catalog", "tukwila.toml", "--format", "csv", *limit, "-c", job["sql"]]
    environment = {"HOME": str(scratch), "TMPDIR": str(scratch), "PATH": os.environ["PATH"]}
    with (scratch / "stderr").open("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            command,
            cwd=scratch,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        )
        peaks = [0.0]
        threading.Thread(target=watch, args=(process, start + timeout, peaks), daemon=True).start()
        assert process.stdout is not None
        process.stdout.readline()  # the header
        head = process.stdout.readline()
        first_row = time.perf_counter() - start
        rest = process.stdout.read()
        status = process.wait()
        last_row = time.perf_counter() - start
        if status != 0:
            errors.seek(0)
            raise EngineFailed("timeout" if last_row >= timeout else errors.read().strip()[-400:] or f"status {status}")
    rows = list(csv.reader((head + rest).splitlines(keepends=True)))
    return {"first_row": first_row, "last_row": last_row, "rows": rows, "peak_mb": max(peaks)}
