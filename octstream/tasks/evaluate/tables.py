"""Scores gathered over the cases: means, and the Wilcoxon signed-rank test between methods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.stats import wilcoxon

from octstream.files.sheets import as_text
from octstream.tasks.evaluate.scoring import MEASURES

HEADINGS = {"psnr": "PSNR (dB)", "msr": "MSR", "cnr": "CNR", "axial": "Axial detail", "lateral": "Lateral detail"}
SHARES = ("axial", "lateral")  # these are best at 1, and the others the higher they are
FEWEST_CASES = 6  # with fewer, a two-sided p cannot fall under 0.05

Scores = Mapping[str, Mapping[str, Mapping[str, float]]]  # by case, method and measure
Rows = list[list[str]]


def number(value: float, digits: int = 2) -> str:
    return "" if np.isnan(value) else f"{value:.{digits}f}"


def best(scores: Mapping[str, Mapping[str, float]], measure: str) -> list[str]:
    """The best methods, as far as is printed. The noisy slice has all its detail by definition, and is left out."""
    rivals = {name: each[measure] for name, each in scores.items() if not (measure in SHARES and name == "noisy")}
    costs = {
        name: round(abs(value - 1) if measure in SHARES else -value, 2)
        for name, value in rivals.items()
        if not np.isnan(value)
    }
    return [name for name, cost in costs.items() if cost == min(costs.values()) and len(costs) > 1]


def p_value(first: np.ndarray, second: np.ndarray) -> float:
    """Two-sided, over the cases that have both scores."""
    both = np.isfinite(first) & np.isfinite(second)
    if both.sum() < 2:
        return np.nan
    differences = first[both] - second[both]
    return float(wilcoxon(differences).pvalue) if differences.any() else 1.0


@dataclass(frozen=True)
class Tables:
    scores: Scores
    methods: Sequence[str]

    def column(self, method: str, measure: str) -> np.ndarray:
        return np.array([case[method][measure] for case in self.scores.values()])

    @property
    def measures(self) -> list[str]:
        """Those that any case has."""
        return [name for name in MEASURES if not all(np.isnan(self.column(m, name)).all() for m in self.methods)]

    def mean_and_sd(self, method: str, measure: str) -> tuple[float, float]:
        values = self.column(method, measure)
        values = values[~np.isnan(values)]
        spread = values.std(ddof=1) if len(values) > 1 and np.isfinite(values).all() else np.nan
        return values.mean() if len(values) else np.nan, spread

    def best(self, measure: str) -> list[str]:
        means = {method: {measure: self.mean_and_sd(method, measure)[0]} for method in self.methods}
        return best(means, measure)

    def p_values(self) -> list[tuple[str, str, list[float]]]:
        return [
            (one, other, [p_value(self.column(one, name), self.column(other, name)) for name in self.measures])
            for one, other in combinations(self.methods, 2)
        ]

    def summary(self) -> Rows:
        """For people: a heading, and each method's mean ± standard deviation."""
        rows = [["Method", *map(HEADINGS.__getitem__, self.measures)]]
        for method in self.methods:
            cells = (filter(None, map(number, self.mean_and_sd(method, name))) for name in self.measures)
            rows.append([method, *map(" ± ".join, cells)])
        return rows

    def tests(self) -> Rows:
        """For people: a heading, and the p-values of each pair of methods. Empty for one case."""
        rows = [["Wilcoxon p", *map(HEADINGS.__getitem__, self.measures)]]
        for one, other, values in self.p_values():
            rows.append([f"{one} vs {other}", *("" if np.isnan(p) else f"{p:.2g}" for p in values)])
        return rows if len(self.scores) > 1 else []

    def sheets(self) -> dict[str, Rows]:
        """For programs, by file name."""
        scores = [
            [as_text(case), as_text(method), *(number(by_method[method][name], 4) for name in MEASURES)]
            for case, by_method in self.scores.items()
            for method in self.methods
        ]
        summary = [
            [as_text(method), *(number(value, 4) for name in MEASURES for value in self.mean_and_sd(method, name))]
            for method in self.methods
        ]
        tests = [
            [as_text(one), as_text(other), *("" if np.isnan(p) else f"{p:.4g}" for p in values)]
            for one, other, values in self.p_values()
        ]
        return {
            "scores.csv": [["case", "method", *MEASURES], *scores],
            "summary.csv": [["method", *(f"{name}_{part}" for name in MEASURES for part in ("mean", "sd"))], *summary],
            "wilcoxon.csv": [["method", "against", *(f"{name}_p" for name in self.measures)], *tests],
        }


def aligned(rows: Rows) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)
