"""Races tukwila against its peers on the same sources, and checks every answer."""

import argparse
import fcntl
import json
import re
import runpy
import shlex
import signal
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from . import answers, engines, servers
from .model import HOME, Case, Suite
from .stage import Outcome, Stage
from .suites import SUITES


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("suites", nargs="+", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--tukwila", type=Path, help="the binary to race; without it only the peers run")
    parser.add_argument("--args", default="", help="more arguments for it, as in --args='--set adaptive=off'")
    parser.add_argument("--modes", default="", help="other values of `adaptive` to run too, as in off,materialize")
    parser.add_argument("--peers", help=f"'none', or some of {','.join(engines.PEERS)} (default: the suite's)")
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the cases that match")
    parser.add_argument("--runs", type=int, default=1, help="runs per engine and case; the median counts")
    parser.add_argument("--timeout", type=float, default=20, help="seconds per run")
    parser.add_argument("--json", type=Path, help="append one line per case to this file")
    parser.add_argument("--more-suites", help="a Python file with a SUITES table of its own")
    parser.add_argument("--hold", action="store_true", help="serve the first case's sources and print its catalog")
    return parser.parse_args()


def median(outcomes: list[Outcome]) -> Outcome:
    """One failed run fails the case."""
    failed = [outcome for outcome in outcomes if outcome.problem]
    return failed[0] if failed else sorted(outcomes, key=lambda o: o.seconds or 0)[len(outcomes) // 2]


def column(outcome: Outcome) -> str:
    if outcome.problem:
        return next((word for word in ("WRONG", "timeout") if outcome.problem.startswith(word)), "error")
    return f"{outcome.seconds:.2f}s" + (f" {outcome.wire_mb:5.1f}MB" if outcome.wire_mb else "")


def race(stage: Stage, name: str, suite: Suite, cases: list[Case], args: argparse.Namespace) -> bool:
    peers = suite.peers if args.peers is None else [p for p in args.peers.split(",") if p != "none"]
    runners = {peer: partial(engines.run_peer, peer, timeout=args.timeout) for peer in peers}
    if args.tukwila:
        command = [str(args.tukwila.resolve()), *shlex.split(args.args)]
        for mode in filter(None, args.modes.split(",")):
            runners[mode] = partial(engines.run_tukwila, [*command, "--set", f"adaptive={mode}"], timeout=args.timeout)
        runners["tukwila"] = partial(engines.run_tukwila, command, timeout=args.timeout)
    print(f"\n{name:16}" + "".join(f"{engine:>16}" for engine in runners) + ("   speed-up" if args.tukwila else ""))

    speedups, failures = {}, []
    for case in cases:
        want = answers.expected(case)
        rounds = [{engine: stage.run(case, want, run) for engine, run in runners.items()} for _ in range(args.runs)]
        outcomes = {engine: median([each[engine] for each in rounds]) for engine in runners}
        line = f"{case.name:16}" + "".join(f"{column(outcome):>16}" for outcome in outcomes.values())
        ours = outcomes.get("tukwila", Outcome())
        best = min((s for peer in peers if (s := outcomes[peer].seconds)), default=None)
        if case.memory_mb and ours.peak_mb > case.memory_mb * 1.25 + 100:
            ours.problem = f"resident memory reached {ours.peak_mb:.0f} MiB"
        if case.limit_s and (ours.seconds or 0) > case.limit_s:
            ours.problem = f"took longer than {case.limit_s} s"
        if ours.problem:
            failures.append(case.name)
            line += f"\n    tukwila: {ours.problem}"
        elif ours.seconds and best:
            speedups[case.name] = best / ours.seconds
            line += f"{speedups[case.name]:10.2f}x"
        print(line, flush=True)
        if args.json:
            with args.json.open("a") as log:
                print(
                    json.dumps({"suite": name, "case": case.name} | {e: asdict(o) for e, o in outcomes.items()}),
                    file=log,
                )

    if not args.tukwila:
        return True
    verdict, holds = f"{name}: {len(cases) - len(failures)}/{len(cases)} right", not failures
    if speedups:
        mean, worst = geometric_mean(speedups.values()), min(speedups, key=speedups.__getitem__)
        verdict += f"; {mean:.2f}x the best peer (goal {suite.goal}); worst {worst} {speedups[worst]:.2f}x (floor {suite.floor})"
        holds = holds and mean >= suite.goal and speedups[worst] >= suite.floor
    print(verdict)
    return holds


def main() -> int:
    args = arguments()
    suites = SUITES | (runpy.run_path(args.more_suites)["SUITES"] if args.more_suites else {})
    if unknown := set(args.suites) - set(suites):
        sys.exit(f"arena: no suite named {', '.join(unknown)}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the servers are stopped
    holds = True
    with (HOME / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two races at once would spoil each other's times
        with servers.postgres() as postgres_port, servers.nginx() as http_port:
            stage = Stage(postgres_port, http_port)
            for name in args.suites:
                suite = suites[name]()
                cases = [case for case in suite.cases if re.search(args.only, case.name)]
                if not cases:
                    sys.exit(f"arena: no case of {name} matches {args.only}")
                if args.hold:
                    with stage.job(cases[0]) as (job, _):
                        print(f"{engines.catalog(job)}\n# Serving until interrupted. The query:", flush=True)
                        print("\n".join(f"# {line}" for line in job["sql"].splitlines()), flush=True)
                        signal.pause()
                holds &= race(stage, name, suite, cases, args)
    return 0 if holds else 1


sys.exit(main())
