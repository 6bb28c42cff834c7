"""Paired measurement, and the table of results.

Runs that are seconds apart differ by far more than the effects of interest. So the contestants take
turns, a short burst each, and a figure is the median over the rounds.
"""

import random
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

Trial = Callable[[], float]
Samples = dict[str, list[float]]


def race(trials: Mapping[str, Trial], rounds: int) -> Samples:
    """Shuffles the order each round, and drops a first tenth as warming up."""
    chance, order = random.Random(1), list(trials)
    samples: Samples = {name: [] for name in trials}
    for number in range(-(rounds // 10) - 1, rounds):
        chance.shuffle(order)
        for name in order:
            value = trials[name]()
            if number >= 0:
                samples[name].append(value)
    return samples


class Figure(NamedTuple):
    median: float
    low: float  # the quartiles
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Figure":
        low, median, high = statistics.quantiles([*values, *values], n=4)
        return cls(median, low, high)

    def text(self, unit: str) -> str:
        digits = 3 if unit == "x" else 1
        spread = f" ({self.low:.{digits}f}-{self.high:.{digits}f})" if self.low < self.high else ""
        return f"{self.median:.{digits}f}{'' if unit == 'x' else ' '}{unit}{spread}"


def ratio(values: Sequence[float], bases: Sequence[float]) -> Figure:
    return Figure.of([value / base for value, base in zip(values, bases)])


def scaled(values: Sequence[float], unit: float) -> Figure:
    return Figure.of([value / unit for value in values])


class Report:
    """Prints each row as it comes, and remembers the targets that were missed."""

    def __init__(self) -> None:
        self.missed: list[str] = []
        self._heading = ""

    def heading(self, text: str) -> None:
        self._heading = text
        print(f"\n{text}", flush=True)

    def row(self, label: str, figure: Figure, unit: str = "x", at_most: float | None = None,
            at_least: float | None = None) -> None:
        verdict = ""
        if at_most is not None or at_least is not None:
            met = (at_least or 0) <= figure.median <= (at_most or float("inf"))
            bound = f"at most {at_most:g}" if at_most else f"at least {at_least:g}"
            verdict = f"{'met' if met else 'MISSED'}: {bound}"
            if not met:
                self.missed.append(f"{self._heading}: {label}")
        print(f"  {label:<44}{figure.text(unit):<30}{verdict}".rstrip(), flush=True)
