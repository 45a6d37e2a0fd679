"""What workers gain, and what they cost: `benches/run serving.workers --tukwila PATH [links|memory|tasks]...`."""

import argparse
import asyncio
import fcntl
import json
import os
import resource
import secrets
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from arena import datasets, servers
from arena.link import Proxy
from arena.model import HOME, Link

DATASET = "tpch_100"
ENVIRONMENT = os.environ | {"TUKWILA_PASSWORD": secrets.token_hex()}
RUNS = 3

LINK = Link(rtt_ms=10, mbit=100)
AGGREGATE = (
    "select l_returnflag, l_linestatus, count(*), sum(l_quantity), sum(l_extendedprice * (1 - l_discount)), "
    "max(l_partkey) from lineitem where l_shipdate <= date '1998-09-02' group by 1, 2 order by 1, 2"
)

MEMORY_LIMIT = "160MiB"
JOIN = (
    "select count(*), sum(l_quantity), max(length(o_comment || o_clerk) + l_linenumber) "
    "from lineitem join orders on l_orderkey = o_orderkey"
)

REPEATS = 40
# The first is one task on each worker.
SMALL = {
    "aggregate": "select count(*), sum(c_acctbal) from customer",
    "join": "select count(*), max(x.c_name < y.c_name) from customer x join customer y on x.c_phone = y.c_phone",
}


@dataclass(frozen=True)
class Worker:
    address: str
    pid: int

    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def disk_bytes(self) -> int:
        counters = dict(line.split(": ") for line in Path(f"/proc/{self.pid}/io").read_text().splitlines())
        return int(counters["write_bytes"])


@dataclass(frozen=True)
class Result:
    rows: str
    seconds: float
    cpu_seconds: float
    events: list[str]


@dataclass(frozen=True)
class Bench:
    binary: Path
    folder: Path

    def catalog(self, **tables: str | list[str]) -> Path:
        path = self.folder / f"{secrets.token_hex(4)}.toml"
        path.write_text("".join(f"[tables.{name}]\nurl = {json.dumps(url)}\n" for name, url in tables.items()))
        return path

    @contextmanager
    def workers(self, catalogs: Sequence[Path], *arguments: str) -> Iterator[list[Worker]]:
        with ExitStack() as stack:
            started = []
            for catalog in catalogs:
                command = [str(self.binary), "worker", "--listen", "0", "--catalog", str(catalog), *arguments]
                process = stack.enter_context(subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE))
                stack.callback(process.terminate)
                assert process.stderr is not None
                started.append(Worker(process.stderr.readline().decode().split()[-1], process.pid))
            yield started

    def query(self, catalog: Path, workers: Sequence[Worker], sql: str, distribute: str = "auto") -> Result:
        """One run of the command, in which no worker may fail."""
        trace = self.folder / "trace"
        command = [str(self.binary), "--catalog", str(catalog), "--strict", "--format", "csv", "--trace", str(trace)]
        if workers:
            command += ["--workers", ",".join(it.address for it in workers), "--set", f"distribute={distribute}"]
        began, used = time.perf_counter(), children_cpu_seconds()
        rows = subprocess.run([*command, "-c", sql], env=ENVIRONMENT, stdout=subprocess.PIPE, text=True, check=True)
        seconds, used = time.perf_counter() - began, children_cpu_seconds() - used
        events = [json.loads(line).get("event", "") for line in trace.read_text().splitlines()]
        return Result(rows.stdout, seconds, used, events)


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def links(bench: Bench) -> None:
    """A scan and an aggregate, with the coordinator and each worker behind a link of its own."""
    name = datasets.file(DATASET, "lineitem", "parquet").name
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    with servers.nginx() as port:
        proxies = [Proxy(LINK, port) for _ in range(5)]
        for proxy in proxies:
            asyncio.run_coroutine_threadsafe(proxy.start(), loop).result()
        own, *theirs = (bench.catalog(lineitem=f"http://127.0.0.1:{it.port}/{DATASET}/{name}") for it in proxies)
        alone: tuple[str, float] | None = None
        for count in (0, 2, 4):
            sent = sum(proxy.down.sent for proxy in proxies)
            with bench.workers(theirs[:count]) as workers:
                results = [bench.query(own, workers, AGGREGATE) for _ in range(RUNS)]
            seconds = statistics.median(result.seconds for result in results)
            alone = alone or (results[0].rows, seconds)
            assert all(result.rows == alone[0] for result in results), "the rows differ"
            megabytes = (sum(proxy.down.sent for proxy in proxies) - sent) / RUNS / 1e6
            print(f"links: {count} workers {seconds:6.2f} s {alone[1] / seconds:5.2f}x {megabytes:6.1f} MB fetched")


def memory(bench: Bench) -> None:
    """A join of two large tables, with one memory limit for each worker."""
    catalog = bench.catalog(**{name: str(datasets.file(DATASET, name, "parquet")) for name in ("lineitem", "orders")})
    expected = bench.query(catalog, [], JOIN).rows
    for count in (1, 4):
        with bench.workers([catalog] * count, "--memory-limit", MEMORY_LIMIT) as workers:
            result = bench.query(catalog, workers, JOIN, "always")
            megabytes = sum(worker.disk_bytes() for worker in workers) / 1e6
        assert result.rows == expected, "the rows differ"
        overflows = result.events.count("out_of_memory")
        print(f"memory: {count} workers {result.seconds:6.2f} s {overflows} overflows {megabytes:6.1f} MB spilled")


def tasks(bench: Bench) -> None:
    """The processor time that one more worker costs, from queries that have next to nothing to read."""
    catalog = bench.catalog(customer=[str(path) for path in datasets.shards("tpch_1", "customer", "parquet", 64)])
    for name, sql in SMALL.items():
        counts, coordinator = (2, 4, 8, 16), []
        for count in counts:
            with bench.workers([catalog] * count) as workers:
                result = bench.query(catalog, workers, f"set adaptive = off; {f'{sql};' * REPEATS}", "always")
                each = sum(worker.cpu_seconds() for worker in workers) / count / REPEATS * 1000
            coordinator.append(result.cpu_seconds / REPEATS * 1000)
            print(f"tasks: {name} on {count:2} workers: coordinator {coordinator[-1]:5.1f} ms, a worker {each:5.1f} ms")
        slope = statistics.linear_regression(counts, coordinator).slope
        print(f"tasks: {name}: {slope:.2f} ms of the coordinator for each worker")


def main() -> None:
    parts = {part.__name__: part for part in (links, memory, tasks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tukwila", type=Path, required=True)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts), default=list(parts))
    arguments = parser.parse_args()
    with (HOME / "lock").open("w") as lock, tempfile.TemporaryDirectory(dir=HOME) as folder:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the arena's nginx has the same files
        for name in arguments.parts:
            parts[name](Bench(arguments.tukwila.resolve(), Path(folder)))


if __name__ == "__main__":
    main()
