"""Times queries that one process is asked again, on the sources of the suite `mixed`, and checks every answer."""

import argparse
import csv
import fcntl
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean, median

from . import answers, engines, servers
from .model import HOME, Case
from .stage import Stage
from .suites import mixed

# For the queries that take longest cold: what to replace in the text, for another grouping and for a narrower filter.
VARIANTS: dict[str, dict[str, list[tuple[str, str]]]] = {
    "q01": {
        "grouping": [("l_returnflag, l_linestatus", "l_linestatus")],
        "filter": [("GROUP BY", "AND l_returnflag = 'R' GROUP BY")],
    },
    "q05": {
        "grouping": [("SELECT n_name", "SELECT s_nationkey % 2"), ("GROUP BY n_name", "GROUP BY 1")],
        "filter": [("GROUP BY", "AND n_name < 'J' GROUP BY")],
    },
    "q07": {
        "grouping": [("supp_nation, cust_nation, l_year", "l_year")],
        "filter": [("BETWEEN CAST('1995-01-01'", "BETWEEN CAST('1996-01-01'")],
    },
    "q09": {
        "grouping": [("nation, o_year", "o_year")],
        "filter": [("LIKE '%green%'", "LIKE '%green%' AND p_name < 'm' AND o_orderdate >= DATE '1995-01-01'")],
    },
    "q13": {
        "grouping": [("SELECT c_count,", "SELECT c_count % 5 AS c_count,"), ("GROUP BY c_count", "GROUP BY 1")],
        "filter": [("GROUP BY c_custkey", "WHERE c_custkey < 10000 GROUP BY c_custkey")],
    },
    "q18": {
        "grouping": [("c_name, c_custkey, o_orderkey, o_orderdate,", "c_name, o_orderdate,")],
        "filter": [("> 300", "> 305")],
    },
    "q21": {
        "grouping": [("SELECT s_name", "SELECT right(s_name, 1) AS s_name"), ("GROUP BY s_name", "GROUP BY 1")],
        "filter": [("GROUP BY", "AND s_name < 'Supplier#000001000' GROUP BY")],
    },
}

# The header of an empty result, which is asked for after each query.
END = "end_of_the_answer"


@dataclass(frozen=True)
class Answer:
    seconds: float
    replans: int


Ask = Callable[[Case], Answer]


@contextmanager
def process(stage: Stage, binary: Path, case: Case, reuse: str) -> Iterator[Ask]:
    """A new process behind new links. It has run one statement, which reads no source."""
    with stage.job(case) as (job, _):
        scratch = Path(job["scratch"])
        (scratch / "tukwila.toml").write_text(engines.catalog(job))
        command = [str(binary.resolve()), "--format", "csv", "--set", f"reuse={reuse}", "--trace", "trace"]
        environment, pipe = {"HOME": str(scratch), "PATH": os.environ["PATH"]}, subprocess.PIPE
        with subprocess.Popen(command, cwd=scratch, env=environment, stdin=pipe, stdout=pipe, text=True) as shell:

            def run(sql: str) -> tuple[float, list[list[str]]]:
                assert shell.stdin is not None and shell.stdout is not None
                start, lines = time.perf_counter(), []
                print(f"{sql}; select 1 as {END} where false;", file=shell.stdin, flush=True)
                while (line := shell.stdout.readline()) != END + "\n":
                    lines.append(line or sys.exit(f"tukwila failed on {sql}"))
                return time.perf_counter() - start, list(csv.reader(lines[1:]))

            def ask(asked: Case) -> Answer:
                traced = (scratch / "trace").stat().st_size
                seconds, rows = run(asked.sql)
                if not answers.same(rows, answers.expected(asked)):
                    sys.exit(f"{asked.name}: WRONG")
                records = map(json.loads, (scratch / "trace").read_bytes()[traced:].splitlines())
                return Answer(seconds, sum(record["kind"] == "plan" for record in records) - 1)

            run("select 1")
            yield ask


def repeats(start: Callable, cases: list[Case], runs: int) -> bool:
    print(f"{'':6}{'cold':>9}{'repeated':>10}{'limit':>9}")
    missed = []
    for case in cases:
        with start(case, "on") as ask:
            cold, again = ask(case).seconds, median(ask(case).seconds for _ in range(runs))
        limit = 2.2e-3 * max(case.links[site].rtt_ms for table in case.tables.values() for site in table.sites)
        missed += [case.name] * (again > limit)
        print(f"{case.name:6}{cold:8.3f}s{again:9.3f}s{limit:8.3f}s", flush=True)
    print(f"repeated: {len(cases) - len(missed)}/{len(cases)} within two round trips and a tenth", *missed)
    return not missed


def variants(start: Callable, cases: list[Case], runs: int) -> bool:
    print(f"{'':16}{'cold':>9}{'after':>9}{'speed-up':>10}")
    missed = []
    for case in cases:
        for kind, edits in VARIANTS.get(case.name, {}).items():
            sql = " ".join(case.sql.split())
            for old, new in edits:
                assert old in sql, old
                sql = sql.replace(old, new)
            variant, times = replace(case, name=f"{case.name} {kind}", sql=sql), []
            for before in [[], [case]] * runs:
                with start(case, "on") as ask:
                    times.append([ask(each) for each in [*before, variant]][-1].seconds)
            cold, after = median(times[::2]), median(times[1::2])
            missed += [variant.name] * (cold > 1 and cold < 5 * after)
            print(f"{variant.name:16}{cold:8.3f}s{after:8.3f}s{cold / after:9.1f}x", flush=True)
    print("variants of over a second that gain less than 5x:", ", ".join(missed) or "none")
    return not missed


def cold(start: Callable, cases: list[Case], runs: int) -> bool:
    print(f"{'':6}{'saving':>9}{'off':>9}{'second':>9}  replans")
    losses, seconds, more = [], [], []
    for case in cases:
        rounds = []
        for _ in range(runs):
            with start(case, "on") as ask:
                saving = ask(case)
            with start(case, "off") as ask:
                rounds.append((saving, ask(case), ask(case)))
        on, first, second = (median(each[n].seconds for each in rounds) for n in range(3))
        before, after = (median(each[n].replans for each in rounds) for n in (1, 2))
        losses.append(on / first)
        seconds.append(second / first)
        more += [case.name] * (after > before)
        print(f"{case.name:6}{on:8.3f}s{first:8.3f}s{second:8.3f}s  {before:g}, {after:g}", flush=True)
    loss = geometric_mean(losses) - 1
    print(f"saving costs a cold run {loss:+.1%}")
    print(f"with reuse off a second run takes {geometric_mean(seconds):.2f} of the first, at worst {max(seconds):.2f}")
    print("it replans more often in:", ", ".join(more) or "none")
    return loss < 0.03 and geometric_mean(seconds) <= 1 and not more


def main() -> int:
    parts = {part.__name__: part for part in (repeats, variants, cold)}
    parser = argparse.ArgumentParser(prog="benches/run arena.reuse", description=__doc__)
    parser.add_argument("--tukwila", type=Path, required=True)
    parser.add_argument("--parts", default=",".join(parts), help="some of %(default)s")
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the queries that match")
    parser.add_argument("--runs", type=int, default=1, help="the median counts")
    args = parser.parse_args()
    cases = [case for case in mixed().cases if re.search(args.only, case.name)]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the servers are stopped
    with (HOME / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with servers.postgres() as postgres_port, servers.nginx() as http_port:
            stage = Stage(postgres_port, http_port)
            met = [
                parts[name](lambda case, reuse: process(stage, args.tukwila, case, reuse), cases, args.runs)
                for name in args.parts.split(",")
            ]
    return 0 if all(met) else 1


sys.exit(main())
