"""Scoring each output column: how well it predicts y alone, by a straight line, out of fold."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse, special

from nestfit.data.floats import ratio
from nestfit.data.sample import Sample
from nestfit.folds.plan import Folds
from nestfit.treatment.estimation.shrinkage import SIGNIFICANCE
from nestfit.treatment.inputs import THREADED_ROWS, in_threads
from nestfit.treatment.recipe import Label

Blocks = Callable[[], Iterable[tuple[int, Any]]]  # each block's first row, and its (rows, columns)
PIECE_VALUES = 2**16
TYPICAL_OF = 33  # rows
BUCKETS = 1_024  # groups are merged into this many, which leaves their sums independent


class Moments:
    """Sums over rows of powers of each column and y, from which the columns are scored.

    x and a quantity y are measured from typical values, to keep their precision. `gaps` says that
    the columns may hold NaN or infinities, which count as a typical value.
    With `folds`, only the rows that they hold out count.
    """

    def __init__(
        self, blocks: Blocks, sample: Sample, gaps: bool, folds: Folds | None = None
    ) -> None:
        self.blocks, self.sample, self.gaps = blocks, sample, gaps
        self.folds = folds if folds and (folds.held < 0).any() else None
        self.shift = self._typical_row()
        y, self.centre = sample.y, 0.0
        self.by_class = y is not None and not y.is_quantity
        if y is not None and not self.by_class:
            self.centre = float(np.average(y.values, weights=sample.weight))

    def sums(self) -> np.ndarray:
        """Return sums of shape (2, 5, terms, columns): by w and w * w, of x's powers, by term.

        The terms are the indicator of each class, or else 1, y and y * y. Only classes need the
        third and fourth powers.
        """
        return self._total(self._sums)

    def class_weights(self) -> np.ndarray:
        """Return each class's sums of the weights' first four powers, as (4, classes)."""
        y, w = self.sample.outcome, self._weights(slice(0, self.sample.n))
        if self.sample.weight is None:
            return np.tile(np.bincount(y.values, w, y.width), (4, 1))
        return np.array([np.bincount(y.values, (w / w.max()) ** k, y.width) for k in (1, 2, 3, 4)])

    def by_group(self, target: np.ndarray, mean: np.ndarray, y_mean: np.ndarray) -> np.ndarray:
        """Each group's part of each column's covariance with its target, and of that variance."""
        y, groups = self.sample.outcome, self.sample.groups
        assert groups is not None
        count = min(int(groups.max()) + 1, BUCKETS, max(2**24 // len(target), 32))

        def term(rows: slice, w: np.ndarray, x: Any) -> np.ndarray:
            sums, bucket = np.empty((2, count, len(target))), groups[rows] % count
            for k in np.unique(target):
                own = np.flatnonzero(target == k)
                values = y.values[rows]
                if self.by_class:
                    values = values == k + y.width - y.targets
                values = values - self.centre - y_mean[own[0]]
                left = _by(bucket, count, w * values)
                sums[0][:, own] = _dense(left @ x[:, own]) - np.outer(left.sum(axis=1), mean[own])
                sums[1][:, own] = (left @ values)[:, None]
            return sums

        return self._total(term)

    def _sums(self, rows: slice, w: np.ndarray, x: Any) -> np.ndarray:
        y, squares = self.sample.y, x * x
        sums = np.zeros((2, 5, y.width if y and self.by_class else 3, x.shape[1]))
        weights = [w] if self.sample.weight is None else [w, w * w]
        for own, weight in zip(sums, weights, strict=False):
            if y and self.by_class:
                left = _by(y.values[rows], y.width, weight)
                own[0] = left.sum(axis=1)[:, None]
                own[1], own[2] = _dense(left @ x), _dense(left @ squares)
                if weight is w:
                    with np.errstate(over="ignore", invalid="ignore"):
                        own[3], own[4] = _dense(left @ (squares * x)), _dense(left @ squares**2)
            else:  # the higher products of x and y are never needed
                centred = 0 * weight if y is None else y.values[rows] - self.centre
                pull = weight * centred
                own[0] = [[weight.sum()], [pull.sum()], [pull @ centred]]
                own[1, 0], own[1, 1], own[2, 0] = weight @ x, pull @ x, weight @ squares
        return sums[[0, 0]] if self.sample.weight is None else sums

    def _total(self, term: Callable[[slice, np.ndarray, Any], np.ndarray]) -> Any:
        """The sum of `term(rows, their weights, their values)`, in pieces that fit the cache."""
        total: Any = 0
        least = max(256, 20 * (self.sample.y.targets if self.sample.y else 1))
        for first, block in self.blocks():
            n = block.shape[0]
            step = n if sparse.issparse(block) else max(PIECE_VALUES // block.shape[1], least)
            starts, count = range(0, n, step), 1 if n < THREADED_ROWS else 4
            runs = [starts[j::count] for j in range(count)]
            total += sum(in_threads(partial(self._run, term, first, block, step), runs, n))
        return total

    def _run(self, term: Callable, first: int, block: Any, step: int, starts: range) -> Any:
        total: Any = 0
        for start in starts:
            x = block[start : start + step] - self.shift
            if self.gaps and not sparse.issparse(x):
                x[~np.isfinite(x)] = 0
            rows = slice(first + start, first + start + x.shape[0])
            total += term(rows, self._weights(rows), x)
        return total

    def _weights(self, rows: slice) -> np.ndarray:
        given = self.sample.weight
        weights = np.ones(rows.stop - rows.start) if given is None else given[rows]
        return weights * (self.folds.held >= 0)[self.folds.cells[rows]] if self.folds else weights

    def _typical_row(self) -> Any:
        """The medians of the first rows that count."""
        even = self.folds is None and self.sample.weight is None
        for first, block in self.blocks():
            n = min(block.shape[0], TYPICAL_OF) if even else block.shape[0]
            live = np.flatnonzero(self._weights(slice(first, first + n)))[:TYPICAL_OF]
            if len(live) and not sparse.issparse(block):
                known = np.isfinite(block[live])
                ordered = np.sort(np.where(known, block[live], np.nan), axis=0)
                middle = ordered[known.sum(axis=0) // 2, np.arange(block.shape[1])]
                return np.where(known.any(axis=0), middle, 0)
        return 0


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _by(index: np.ndarray, count: int, values: np.ndarray) -> Any:
    """The matrix that sums `values` times the rows, for each index."""
    if count <= 4:
        return (index == np.arange(count)[:, None]) * values
    return sparse.csc_array((values, index, np.arange(len(index) + 1)), (count, len(index)))


@dataclass(frozen=True, eq=False)
class ColumnTraits:
    """What the tests need to know of the columns' labels: one value for each, or one for all."""

    level: Any  # the significance that a column needs, to be recommended
    y_aware: Any = False
    estimate: Any = False
    target: Any = -1

    @classmethod
    def of(cls, labels: Sequence[Label]) -> Self:
        """Read them from labels. The level is vtreat's, which passes about one column of noise."""
        counts = Counter(label.coder for label in labels)
        return cls(
            1 / (len(counts) * np.array([counts[label.coder] for label in labels])),
            np.array([label.y_aware for label in labels]),
            np.array([label.estimate for label in labels]),
            np.array([-1 if label.target is None else label.target for label in labels]),
        )


@dataclass(frozen=True, eq=False)
class ColumnScores:
    """Each output column's line against y, and the test of that line."""

    mean: np.ndarray
    slope: np.ndarray
    varies: np.ndarray
    r2: np.ndarray
    significance: np.ndarray
    recommended: np.ndarray

    def selected(self, level: float | None) -> np.ndarray:
        """The recommended columns, or those that are significant at this level, or the best one."""
        passed = self.varies & (self.recommended if level is None else self.significance <= level)
        passed[np.lexsort((self.significance, ~self.varies))[0]] = True
        return passed

    def table(
        self, kept: list[int], labels: Sequence[Label], names: list[str], copied: list[str]
    ) -> dict[str, list]:
        """The score frame's columns, for the kept outputs and then the passed-through ones.

        `labels` and `names` are those of the kept outputs.
        """

        def column(values: np.ndarray, fill: Any) -> list:
            return values[kept].tolist() + [fill] * len(copied)

        return {
            "column": names + copied,
            "source": [label.source for label in labels] + copied,
            "coder": [label.coder for label in labels] + ["passthrough"] * len(copied),
            "y_aware": [label.y_aware for label in labels] + [False] * len(copied),
            "varies": column(self.varies, True),
            "r2": column(self.r2, np.nan),
            "significance": column(self.significance, np.nan),
            "recommended": column(self.recommended, True),
        }


def score(rows: Moments, traits: ColumnTraits) -> ColumnScores:
    """Fit a line through each column and y, and test its slope."""
    y, totals = rows.sample.y, rows.sums()
    overall = totals.sum(axis=2) if rows.by_class else totals[:, :, 0]
    weight = overall[0, 0]
    mean = ratio(overall[0, 1], weight)
    spread = _squares(overall[0], mean)
    varies = spread > 1e-12 * overall[0, 2]
    spread = spread * varies
    if y is None:
        unknown = np.full(len(mean), np.nan)
        return ColumnScores(mean + rows.shift, unknown, varies, unknown, unknown, varies)

    chosen = slice(1, 2) if y.targets == 1 else slice(None)  # the terms that are targets
    y_mean = ratio(totals[0, 0, chosen], weight)
    y_variance = (y_mean if rows.by_class else ratio(totals[0, 0, 2], weight)) - y_mean**2
    covariance = totals[0, 1, chosen] - mean * totals[0, 0, chosen]
    r2 = np.minimum(ratio(covariance**2, spread * y_variance * weight), 1)
    own = traits.target
    target = np.where(own < 0, r2.argmax(axis=0), own)
    pick = (target, np.arange(len(mean)))
    y_mean, y_variance, covariance, r2 = y_mean[pick], y_variance[pick], covariance[pick], r2[pick]
    wrong_way = (covariance < 0) & traits.estimate
    r2[wrong_way] = covariance[wrong_way] = 0

    # Out of fold, each of two rows in a level helps to code the other, so they count twice.
    twice = 1 + traits.y_aware
    if rows.by_class:
        p = _class_test(totals, rows.class_weights(), target + y.width - y.targets, twice)
        p[r2 == 0] = 1
    else:  # the F test
        p = _tail(r2, ratio(spread * weight, twice * _squares(overall[1], mean)) - 2)
    # That trusts the rows to be independent. A sandwich estimate does not.
    if rows.sample.groups is not None:
        products, squares = rows.by_group(target, mean, y_mean)
        share = ratio(squares, squares.sum(axis=0))
        noise = twice * ((products - share * products.sum(axis=0)) ** 2).sum(axis=0)
        groups = ratio(1, (share**2).sum(axis=0))  # those that carry the variance of y
        p = np.maximum(p, _tail(ratio(covariance**2, covariance**2 + groups * noise), groups - 1))
    p = np.minimum(p * np.where(own < 0, y.targets, 1), 1)  # for picking the best class
    recommended = varies & (p < np.minimum(traits.level, 0.05))
    return ColumnScores(mean + rows.shift, ratio(covariance, spread), varies, r2, p, recommended)


def _squares(sums: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return the sum of squares about `centre`, from the sums of 1, x and x * x."""
    return np.maximum(sums[2] - 2 * centre * sums[1] + centre**2 * sums[0], 0)


def _tail(r2: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """The two-sided p-value of t, where r2 = t**2 / (t**2 + freedom)."""
    return np.where(freedom > 0, special.betainc(np.maximum(freedom, 1e-9) / 2, 0.5, 1 - r2), 1)


def _class_test(totals: np.ndarray, weights: np.ndarray, own: np.ndarray, twice: Any) -> np.ndarray:
    """The F test of each column's `own` class, allowing for a far x that falls in a rare class.

    If x is noise, each cumulant of the covariance is that of x times that of the class. The tail
    is taken as that of a Poisson sum whose jumps give those cumulants, by its deviance.
    """
    # Each class counts for its effective rows, so weights that only balance classes do nothing.
    unit = ratio(totals[0, 0], totals[1, 0])
    by_class, by_squares = totals[0] * unit, (totals[1, :3] * unit**2).sum(axis=1)
    weights = weights * ratio(weights[0], weights[1]) ** np.arange(1, 5)[:, None]
    n, rate = weights[0].sum(), ratio(weights[0], weights[0].sum())[own]
    second, third, fourth = (
        sums[own] * (1 - rate) ** k + (sums.sum() - sums[own]) * (-rate) ** k
        for k, sums in enumerate(weights[1:], 2)
    )
    with np.errstate(all="ignore"):
        _, mean, square, cube, quartic = by_class.sum(axis=1) / n
        variance = square - mean**2
        covariance = by_class[1, own, np.arange(len(own))] / n - rate * mean
        r2 = np.clip(np.nan_to_num(covariance**2 / (variance * rate * (1 - rate))), 0, 1)
        rows = n * ratio(n * variance, twice * _squares(by_squares, mean))
        quartic += mean * (-4 * cube + mean * (6 * square - 3 * mean**2))
        cube += mean * (2 * mean**2 - 3 * square)
        skew = np.sign(covariance) * third / second**1.5 * cube / variance**1.5
        excess = fourth / second**2 * (quartic / variance**2 - 3)
        jump = np.sqrt(np.where(skew > 0, np.maximum(excess, skew**2), excess - skew**2))
        u = np.nan_to_num(jump * np.sqrt(r2 * rows), posinf=0)
        shrink = np.where(u > 1e-4, 2 * ((1 + u) * np.log1p(u) - u) / u**2, 1)
    return _tail(r2 * shrink, rows - 2)


def with_indicator_sets(scores: ColumnScores, labels: Sequence[Label]) -> ColumnScores:
    """Also recommend a column's indicators where they are significant as a set.

    A weak impact code leaves its column's signal to them. The test is chi-squared, from each
    indicator's own significance.
    """
    column = np.unique([label.source for label in labels], return_inverse=True)[1]
    coder = np.array([label.coder for label in labels])
    impact = coder == "impact"
    left = np.isin(column, column[impact]) & ~np.isin(column, column[impact & scores.recommended])
    own = np.flatnonzero((coder == "indicator") & scores.varies & left)
    if not len(own):
        return scores
    column, rest = column[own], 1 - scores.mean[own]
    squares = np.bincount(column, rest * special.chdtri(1, scores.significance[own]))
    p = special.chdtrc(np.bincount(column, rest)[column], squares[column])
    recommended = scores.recommended.copy()
    recommended[own] |= p < SIGNIFICANCE
    return replace(scores, recommended=recommended)
