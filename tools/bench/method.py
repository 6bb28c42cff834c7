"""Paired measurement, and the table of results.

Runs that are seconds apart differ by far more than the effects of interest. So the contestants take
turns, a short burst each, and a figure is the median over the rounds.
"""

import math
import os
import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

Trial = Callable[[], float]
Samples = dict[str, list[float]]

BATCHES = 8
FEW_ROUNDS = 6  # for a trial that takes seconds


def sized(full: int) -> int:
    """The size of a load, which BENCH_SCALE multiplies."""
    return max(1, round(full * float(os.environ.get("BENCH_SCALE", 1))))


def timed(action: Callable[[], object]) -> float:
    """In nanoseconds."""
    start = time.perf_counter_ns()
    action()
    return time.perf_counter_ns() - start


def race(trials: Mapping[str, Trial], rounds: int, warm_up: bool = True) -> Samples:
    """Shuffles the order each round, and warms up with a tenth more. BENCH_ROUNDS overrides."""
    rounds = int(os.environ.get("BENCH_ROUNDS", rounds))
    chance, order = random.Random(1), list(trials)
    samples: Samples = {name: [] for name in trials}
    for number in range(-(rounds // 10) - 1 if warm_up else 0, rounds):
        chance.shuffle(order)
        for name in order:
            value = trials[name]()
            if number >= 0:
                samples[name].append(value)
    return samples


class Figure(NamedTuple):
    """A median, and a confidence interval for it.

    Rounds that follow each other share their noise, so they are cut into consecutive batches. The
    interval runs from the least median of a batch to the greatest. If n batches are independent,
    all of them fall on one given side of the true median once in 2**n runs.
    """

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Figure":
        count = min(BATCHES, len(values))
        edges = [len(values) * number // count for number in range(count + 1)]
        medians = [statistics.median(values[start:end]) for start, end in zip(edges, edges[1:])]
        return cls(statistics.median(values), min(medians), max(medians))

    @classmethod
    def exactly(cls, value: float) -> "Figure":
        return cls(value, value, value)

    def text(self, unit: str) -> str:
        if self.low == self.high == round(self.median) and unit != "x":
            return f"{self.median:,.0f} {unit}"
        digits = 3 if unit == "x" else 2 if self.median < 10 else 1
        spread = f" ({self.low:.{digits}f}-{self.high:.{digits}f})" if self.low < self.high else ""
        return f"{self.median:.{digits}f}{'' if unit == 'x' else ' '}{unit}{spread}"

    def verdict(self, least: float, most: float) -> str:
        if self.high < least or self.low > most:
            return "MISSED"
        return "met" if least <= self.median <= most else "within noise"


def ratio(values: Sequence[float], bases: Sequence[float]) -> Figure:
    return Figure.of([value / base for value, base in zip(values, bases)])


def scaled(values: Sequence[float], unit: float) -> Figure:
    return Figure.of([value / unit for value in values])


class Report:
    """Prints each row as it comes, and remembers the targets that were not met."""

    def __init__(self) -> None:
        self._unmet: list[tuple[str, str]] = []
        self._heading = ""

    def heading(self, text: str) -> None:
        self._heading = text
        print(f"\n{text}", flush=True)

    def row(self, label: str, figure: Figure, unit: str = "x", at_most: float = math.inf,
            at_least: float = -math.inf) -> None:
        verdict = figure.verdict(at_least, at_most)
        target = (f"{verdict}: at most {at_most:g}" if math.isfinite(at_most) else
                  f"{verdict}: at least {at_least:g}" if math.isfinite(at_least) else "")
        if verdict != "met":
            self._unmet.append((verdict, f"{self._heading}: {label}"))
        print(f"  {label:<44}{figure.text(unit):<32}{target}".rstrip(), flush=True)

    def unmeasured(self, label: str, why: str) -> None:
        self._unmet.append(("not measured", f"{self._heading}: {label}"))
        print(f"  {label:<44}not measured: {why}", flush=True)

    def conclude(self) -> int:
        """Returns the exit status."""
        for verdict, what in self._unmet:
            print(f"{verdict}: {what}")
        if not self._unmet:
            print("All targets met.")
        return any(verdict == "MISSED" for verdict, _ in self._unmet)
