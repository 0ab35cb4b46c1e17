"""Scoring every model on the same held-out rows, and comparing them."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import numpy as np

from nestfit.data.sample import Sample
from nestfit.evaluation.intervals import Design, Estimate, Scores, blocks_of
from nestfit.evaluation.metrics import Metric

CONSTANT = "constant"


@dataclass(frozen=True)
class Scoreboard:
    design: Design
    metrics: list[Metric]
    scores: dict[str, dict[str, Scores]]  # by model, then by metric
    level: float

    @classmethod
    def of(
        cls,
        sample: Sample,
        folds: list[np.ndarray],
        predictions: dict[str, list[np.ndarray]],
        metrics: list[Metric],
        *,
        overlap: float,
        level: float,
        seed: int,
    ) -> Self:
        """`folds` has each fold's held-out rows, and `predictions` the same for each model."""
        rows = np.concatenate(folds)
        weighty = np.ones(len(rows), bool) if sample.weight is None else sample.weight[rows] > 0
        if not weighty.any():
            raise ValueError("sample_weight is zero on all held-out rows. Give some a weight.")
        fold = np.repeat(np.arange(len(folds)), list(map(len, folds)))[weighty]
        pooled = sample.take(rows[weighty])
        parts = np.split(np.arange(pooled.n), np.flatnonzero(np.diff(fold)) + 1)
        blocks = [[part[block] for block in blocks_of(pooled.take(part), seed)] for part in parts]
        weight = pooled.weight_or_ones
        design = Design(
            weight=np.array([[weight[block].sum() for block in part] for part in blocks]),
            overlap=overlap,
            repeats=len(rows) / np.count_nonzero(np.bincount(rows)),
        )

        def scores(metric: Metric, prediction: np.ndarray) -> Scores:
            on = metric.bind(pooled, prediction)
            in_blocks = [[on(b) if len(b) else np.nan for b in part] for part in blocks]
            return Scores(np.array([on(part) for part in parts]), np.array(in_blocks))

        joined = {name: np.concatenate(each)[weighty] for name, each in predictions.items()}
        table = {name: {m.name: scores(m, p) for m in metrics} for name, p in joined.items()}
        return cls(design, metrics, table, level)

    def score(self, model: str, metric: Metric) -> Estimate:
        return self.design.estimate(self.scores[model][metric.name])

    def difference(self, model: str, versus: str, metric: Metric) -> Estimate:
        paired = self.scores[model][metric.name] - self.scores[versus][metric.name]
        return self.design.estimate(paired)

    def table(self) -> dict[str, list[Any]]:
        rows = []
        for model in self.scores:
            for metric in self.metrics:
                found = self.score(model, metric)
                low, high = np.clip(found.interval(self.level), *metric.limits)
                rows.append((model, metric.name, found.value, float(low), float(high)))
        return _columns(["model", "metric", "estimate", "low", "high"], rows)

    def differences(self) -> dict[str, list[Any]]:
        rows = []
        for model, versus in combinations(self.scores, 2):
            for metric in self.metrics:
                found = self.difference(model, versus, metric)
                rows.append((model, versus, metric.name, found.value, *found.interval(self.level)))
        return _columns(["model", "versus", "metric", "estimate", "low", "high"], rows)

    def verdict(self, contenders: list[str]) -> str:
        """Compare the leader with each other contender, on the first metric.

        The leader is picked after the fact, so the level is shared among all pairs (Bonferroni).
        """
        metric = self.metrics[0]
        sign = 1 if metric.higher_is_better else -1
        value = {name: self.score(name, metric).value for name in contenders}
        leader, *others = sorted(contenders, key=lambda name: -sign * value[name])
        pairs = len(contenders) * len(others) // 2
        level = 1 - (1 - self.level) / max(pairs, 1)

        largest = np.nanmax([1e-9, *map(abs, value.values())])
        digits = max(3 - int(np.floor(np.log10(largest))), 0)

        def beats(other: str) -> bool:
            low, high = self.difference(leader, other, metric).interval(level)
            return min(sign * low, sign * high) > 1e-12 * abs(value[leader])

        def shown(*names: str) -> str:
            titles = ["the constant model" if name == CONSTANT else repr(name) for name in names]
            words = [
                f"{t} ({value[name]:z.{digits}f})" for t, name in zip(titles, names, strict=True)
            ]
            return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))

        beaten = [other for other in others if beats(other)]
        tied = [other for other in others if other not in beaten]
        if tied:
            finding = f"there is no detectable difference between {shown(leader)} and "
            finding += f"{'any of ' * (len(tied) > 1)}{shown(*tied)}"
            finding += f", but the first beats {shown(*beaten)}" if beaten else ""
        else:
            finding = f"{shown(leader)} is best" + f": it beats {shown(*beaten)}" * bool(beaten)
        allowance = f", allowing for {pairs} comparisons" if pairs > 1 else ""
        return f"On {metric.name}, {finding}, at {100 * self.level:g}% confidence{allowance}."


def _columns(names: list[str], rows: list[Any]) -> dict[str, list[Any]]:
    return {name: [row[j] for row in rows] for j, name in enumerate(names)}
