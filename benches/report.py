"""Turns the output of `benches/run --json` into the table of docs/performance.md, and draws its chart.

Usage: report.py RESULTS.jsonl CHART.svg
"""

import json
import math
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

MODES = ("off", "materialize")


@dataclass
class Case:
    name: str
    ours: float | None
    best_peer: float | None
    modes: dict[str, float]

    @property
    def speedup(self) -> float | None:
        return self.best_peer / self.ours if self.best_peer and self.ours else None


def read(path: Path) -> dict[str, list[Case]]:
    """The last run of each case, by suite."""
    suites: dict[str, dict[str, Case]] = defaultdict(dict)
    for line in path.read_text().splitlines():
        record = json.loads(line)
        suite, name = record.pop("suite"), record.pop("case")
        seconds = {engine: run["seconds"] for engine, run in record.items() if not run["problem"]}
        modes = {mode: seconds.pop(mode) for mode in MODES if mode in seconds}
        ours = seconds.pop("tukwila", None)
        suites[suite][name] = Case(name, ours, min(seconds.values(), default=None), modes)
    return {suite: list(cases.values()) for suite, cases in suites.items()}


def row(suite: str, cases: list[Case]) -> str:
    times = [case.ours for case in cases if case.ours]
    speedups = {case.name: case.speedup for case in cases if case.speedup}
    worst = min(speedups, key=speedups.__getitem__)
    cells = [
        f"`{suite}`",
        f"{len(times)}/{len(cases)}",
        f"{geometric_mean(times):.3f} s",
        f"**{geometric_mean(speedups.values()):.2f}x**",
        f"{speedups[worst]:.2f}x ({worst})",
    ]
    for mode in MODES:
        gains = [case.modes[mode] / case.ours for case in cases if case.ours and mode in case.modes]
        cells.append(f"{geometric_mean(gains):.2f}x" if gains else "")
    return f"| {' | '.join(cells)} |"


def chart(suites: dict[str, list[Case]]) -> str:
    """A dot for each case and a bar at each suite's mean, on a logarithmic axis."""
    height = 30 * len(suites) + 60

    def x(speedup: float) -> int:
        return round(250 + 65 * math.log2(min(max(speedup, 0.25), 64)))

    marks = [f'<rect width="680" height="{height}" fill="white"/>']
    for tick in (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64):
        colour = "#333" if tick == 1 else "#ddd"
        marks.append(f'<path d="M{x(tick)} 10V{height - 45}" stroke="{colour}"/>')
        marks.append(f'<text x="{x(tick)}" y="{height - 30}" text-anchor="middle">{tick}x</text>')
    for position, (suite, cases) in enumerate(suites.items()):
        y, speedups = 28 + 30 * position, [case.speedup for case in cases if case.speedup]
        marks.append(f'<text x="10" y="{y + 4}">{suite}</text>')
        marks += [f'<circle cx="{x(speedup)}" cy="{y}" r="4" fill="#2171b5" opacity="0.4"/>' for speedup in speedups]
        marks.append(f'<path d="M{x(geometric_mean(speedups))} {y - 11}v22" stroke="#d94801" stroke-width="3"/>')
    caption = "Speed-up over the best peer: each query, and the geometric mean"
    marks.append(f'<text x="380" y="{height - 10}" text-anchor="middle">{caption}</text>')
    frame = f'xmlns="http://www.w3.org/2000/svg" width="680" height="{height}" font-family="sans-serif" font-size="13"'
    return "\n".join([f"<svg {frame}>", *marks, "</svg>\n"])


def main() -> None:
    results, picture = map(Path, sys.argv[1:])
    suites = read(results)
    print("| Suite | Right | tukwila | Over the best peer | Worst case | Over `off` | Over `materialize` |")
    print("|---|---|---|---|---|---|---|")
    for suite, cases in suites.items():
        print(row(suite, cases))
    picture.write_text(chart(suites))


if __name__ == "__main__":
    main()
