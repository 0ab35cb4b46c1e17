"""Sums of y by level, over every fold's training set at once.

Each training set has a fit index. Fit 0 trains on all rows, and fit k + 1 on the training rows of
fold k. If some rows are never held out, a last fit trains on nothing, which gives them neutral
codes. A fit's sums are added up from its own cells of the fold plan, so they hold no trace of any
other row, not even in their rounding.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from nestfit.data.floats import add_at, ratio
from nestfit.data.sample import Sample
from nestfit.folds.plan import Folds
from nestfit.losses import Loss
from nestfit.treatment.inputs import Batch, Key, Source, flat_index

Summands = Callable[[Batch], tuple[np.ndarray | int, Sequence[Any]]]


@dataclass(frozen=True, eq=False)
class Sums:
    """Each level's weight, mean of y and effective rows, and the variance within levels.

    The last axis runs over levels. Before it come fits, and before those targets.
    """

    weight: np.ndarray  # (fits, levels)
    rows: np.ndarray  # (fits, levels): a level's mean has the variance within / rows
    means: np.ndarray  # (targets, fits, levels): less the overall mean
    within: np.ndarray  # (targets, fits, 1): the variance of a typical row about its level
    freedom: np.ndarray  # (fits, 1): the degrees of freedom of `within`

    @classmethod
    def of(
        cls,
        weight: np.ndarray,
        total: np.ndarray,
        variance: np.ndarray,
        higher: Sequence[np.ndarray] = (),
    ) -> Self:
        """From each level's sums of w and of w r, where r is y less its mean, and r's variance.

        Uneven weights need `higher` sums: of w² if they can only be sampling weights, and also of
        w³, 1, w² r and w² r² if they may be exposures.
        """
        means = ratio(total, weight)
        levels = np.count_nonzero(weight, axis=-1, keepdims=True)
        means[:, levels[:, 0] < 2] = 0  # exactly, whatever the rounding
        whole = weight.sum(axis=-1, keepdims=True)
        inside = variance * whole - dot(total, means)
        inside = np.where(inside > 1e-12 * variance * whole, inside, 0)
        if not higher:
            return cls(weight, weight, means, ratio(inside, whole - levels), whole - levels)
        mean_weight = ratio(higher[0], weight)  # the weight of a row that is drawn by weight
        rows = ratio(weight, mean_weight)  # Kish's effective number
        spare = np.where(rows > 1 + 1e-9, weight - mean_weight, 0).sum(axis=-1, keepdims=True)
        freedom = np.maximum(rows - 1, 0).sum(axis=-1, keepdims=True) * (spare > 0)
        if len(higher) > 1:
            squares, cubes, count, first, second = higher
            freedom = (count.sum(axis=-1, keepdims=True) - levels) * (spare > 0)
            share = _sampling_share(
                inside[0],
                (second - 2 * means * first + means**2 * squares).sum(axis=-1, keepdims=True)[0],
                freedom,
                spare,
                (squares - 2 * ratio(cubes, weight) + mean_weight**2).sum(axis=-1, keepdims=True),
            )
            rows = ratio(weight, share * mean_weight + (1 - share) * ratio(spare, freedom))
        return cls(weight, rows, means, ratio(inside, spare), freedom)

    @classmethod
    def of_rows(
        cls, level: np.ndarray, size: int, y: np.ndarray, w: np.ndarray | None, exposures: bool
    ) -> Self:
        """Compute them for one target in one fit. `exposures`: whether the weights may be those."""

        def total(values: np.ndarray | None) -> np.ndarray:
            return np.bincount(level, values, size)[None].astype(float)

        whole = len(y) if w is None else w.sum()
        r = y - ratio(y.sum() if w is None else y @ w, whole)
        pull, higher = r if w is None else w * r, []
        if w is not None:
            higher = [total(w**2)]
            if exposures:
                higher += [total(w**3), total(None), total(w * pull)[None], total(pull**2)[None]]
        return cls.of(total(w), total(pull)[None], ratio(pull @ r, whole), higher)

    def of_all_rows(self) -> Self:
        """Return a copy of those of fit 0."""
        return type(self)(*(array[..., :1, :].copy() for array in vars(self).values()))

    @classmethod
    def stacked(cls, fits: Sequence[Self]) -> Self:
        by_field = zip(*(vars(sums).values() for sums in fits), strict=True)
        return cls(*(np.concatenate(arrays, axis=-2) for arrays in by_field))


def _sampling_share(
    by_weight: np.ndarray, by_square: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray
) -> np.ndarray:
    """The share of a typical row's variance that does not fall as its weight rises.

    A row has the variance alpha + beta / w: all alpha for a sampling weight, and all beta for an
    exposure. The squares within levels, summed by w and by w², have the expected values
    beta a + alpha b and beta b + alpha c, which gives both (Rao's MINQUE). Alpha is taken as 0,
    as by Bühlmann and Straub, until it is two standard errors above that.
    """
    beta = ratio(by_weight, a)
    excess, information = np.maximum(by_square - beta * b, 0), c - ratio(b**2, a)
    alpha = ratio(np.maximum(excess - ratio(8 * beta**2 * information, excess), 0), information)
    return np.minimum(ratio(alpha * b, by_weight), 1)


def dot(*factors: np.ndarray) -> np.ndarray:
    """The sum of a product over the last axis, which is kept."""
    return np.einsum("...l," * (len(factors) - 1) + "...l->...", *factors)[..., None]


def by_level(level: np.ndarray, values: np.ndarray, levels: int = 0) -> np.ndarray:
    """Sums along the last axis."""
    sums = [np.bincount(level, row, levels) for row in values.reshape(-1, len(level))]
    return np.array(sums).reshape(*values.shape[:-1], -1)


class Training:
    """The training sets of all fits, and sums over them.

    `trains` marks the cells of the fold plan that each fit trains on, and `fit_index` says which
    fit gives each row its out-of-fold value.
    """

    def __init__(self, source: Source, sample: Sample, folds: Folds | None) -> None:
        self.source, self.sample, self.folds = source, sample, folds
        self.classes = None if sample.y is None else sample.y.classes
        self.targets = 1 if sample.y is None else sample.y.targets
        if folds is None:
            folds = Folds(np.zeros(sample.n, np.uint8), np.array([-1]), np.zeros((0, 1), bool))
            self.trains, self.cell_fit_index = np.ones((1, 1)), np.zeros(1, np.uint8)
        else:
            nothing = np.zeros((int((folds.held < 0).any()), len(folds.held)))
            self.trains = np.vstack([np.ones(len(folds.held)), folds.trains, nothing])
            fit_index = np.where(folds.held < 0, len(folds) + 1, folds.held + 1)
            self.cell_fit_index = fit_index.astype(np.min_scalar_type(len(self.trains)))
        self.cells = folds.cells
        self.fit_index = self.cell_fit_index.take(self.cells)
        self.level_totals: dict[Key, Sums] = {}  # of fit 0, for the columns with impact codes

    @property
    def fit_count(self) -> int:
        return len(self.trains)

    @property
    def loss(self) -> Loss:
        return self.sample.outcome.loss

    @cached_property
    def uneven(self) -> bool:
        """Whether the weights do more than leave rows out."""
        weight = self.sample.weight
        return weight is not None and bool(((weight > 0) & (weight < weight.max())).any())

    @property
    def exposures(self) -> bool:
        """Whether a heavier row may have a more precise y."""
        return self.uneven and self.loss.averages

    @cached_property
    def _by_cell(self) -> tuple[np.ndarray, np.ndarray]:
        """The weight in each cell, and each target's total, as (targets, cells, 1)."""
        if self.classes is not None:
            (weight,), (total,) = self.cell_sums([], 1, lambda batch: (0, [None]), 1)
            return weight, total
        y = self.sample.outcome.values
        (weight, total), _ = self.cell_sums([], 1, lambda batch: (0, [None, y[batch.rows]]), 0)
        return weight, total[None]

    @cached_property
    def mean(self) -> np.ndarray:
        """The mean of each target, as (targets, fits, 1)."""
        weight, total = self._by_cell
        return ratio(self.trains @ total, self.trains @ weight)

    @cached_property
    def variance(self) -> np.ndarray:
        if self.classes is not None:
            return self.mean * (1 - self.mean)
        (second,), _ = self.cell_sums([], 1, lambda batch: (0, [self.centred(batch.rows) ** 2]), 0)
        weight, _ = self._by_cell
        return ratio(self.squares(weight, 0 * weight, second), self.trains @ weight)

    @cached_property
    def _centre(self) -> np.ndarray:
        """Each cell's mean of a quantity. Centring on it keeps squares precise if y is large."""
        weight, total = self._by_cell
        return ratio(total, weight)[..., 0] * (self.classes is None)

    @cached_property
    def _shift(self) -> np.ndarray:
        """The distance from each fit's mean to the centres of its cells."""
        return self.trains * (self._centre[:, None, :] - self.mean)

    @cached_property
    def _all_centred(self) -> np.ndarray:
        return self.sample.outcome.values - self._centre[0][self.cells]

    def centred(self, rows: slice) -> np.ndarray:
        if self.source.whole:
            return self._all_centred[rows]
        return self.sample.outcome.values[rows] - self._centre[0][self.cells[rows]]

    def weigh(self, values: Any, rows: slice) -> Any:
        """Multiply values by the rows' weights. None stands for ones."""
        weight = self.sample.weight
        if weight is None:
            return values
        return weight[rows] if values is None else weight[rows] * values

    def cell_sums(
        self, columns: Sequence[str], size: int, terms: Summands, with_y: int
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Weighted sums at each (cell, position), in one pass over the rows.

        `terms(batch)` gives the rows' positions and some factors. The results are the sum of each
        factor, and the sum of each centred target times each of the first `with_y` factors.
        """
        shape = (self.trains.shape[1], size)
        length, width = shape[0] * size, 1 if self.sample.y is None else self.sample.y.width
        plain: list[np.ndarray] = []
        by_target = [np.zeros(width * length) for _ in range(with_y)]
        no_columns = [Batch(np.empty((self.sample.n, 0)), [])]  # which spares reading a lazy table
        batches = self.source.batches(columns) if columns else no_columns
        for batch in (piece for whole in batches for piece in whole.pieces()):
            position, factors = terms(batch)
            index = flat_index(self.cells[batch.rows], position, shape)
            factors = [self.weigh(factor, batch.rows) for factor in factors]
            plain = plain or [np.zeros(length) for _ in factors]
            for total, factor in zip(plain, factors, strict=True):
                add_at(total, index, factor)
            for total, factor in zip(by_target, factors, strict=False):
                if self.classes is None:
                    y = self.centred(batch.rows)
                    add_at(total, index, y if factor is None else y * factor)
                else:
                    add_at(total, index + length * self.sample.outcome.values[batch.rows], factor)
        return (
            [total.reshape(shape) for total in plain],
            [total.reshape(-1, *shape)[-self.targets :] for total in by_target],
        )

    def residual(self, weight: np.ndarray, centred: np.ndarray) -> np.ndarray:
        """Turn sums of centred y in each cell into sums of (y - the fit's mean) in each fit."""
        residual = self.trains @ centred
        residual += self._shift @ weight
        return residual

    def squares(self, weight: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """As `residual`, for its square. `first` and `second` are of centred y and its square."""
        return self.trains @ second + 2 * self._shift @ first + self._shift**2 @ weight

    def sums(self, columns: Sequence[str], key: Key) -> Sums:
        """Return the sums for each of the key's levels. `Sums.of` says what uneven weights need."""
        given = self.sample.weight
        unit = 1 if given is None else given.max() or 1  # so that their powers stay within range

        def terms(batch: Batch) -> tuple[np.ndarray, list]:
            if given is None or not self.uneven:
                return batch[key], [None]
            w = given[batch.rows] / unit
            if not self.exposures:
                return batch[key], [None, w]
            count = ratio(unit, given[batch.rows])
            return batch[key], [None, w, w**2, count, w * self.centred(batch.rows) ** 2]

        plain, with_y = self.cell_sums(columns, key.size, terms, 1 + self.exposures)
        if given is not None:
            plain, with_y = [own / unit for own in plain], [own / unit for own in with_y]
            if not self.uneven:
                plain[0] = np.rint(plain[0])
        higher = [self.trains @ own for own in plain[1:3]]
        if self.exposures:
            _, squares, _, count, second = plain
            higher += [
                self.trains @ np.rint(count),
                self.residual(squares, with_y[1]),
                self.squares(squares, with_y[1], second),
            ]
        return Sums.of(
            self.trains @ plain[0], self.residual(plain[0], with_y[0]), self.variance, higher
        )

    def positions(self, columns: Sequence[str], key: Key, rows: np.ndarray) -> np.ndarray:
        """The key's value in these rows, which are in order."""
        found = []
        for batch in self.source.batches(columns):
            first, last = np.searchsorted(rows, [batch.rows.start, batch.rows.stop])
            found.append(batch[key][rows[first:last] - batch.rows.start])
        return np.concatenate(found)

    def rows_of(self, fit_index: int) -> np.ndarray:
        """The positions of the rows with weight that a fit trains on."""
        used, weight = (self.trains[fit_index] > 0)[self.cells], self.sample.weight
        return np.flatnonzero(used if weight is None else used & (weight > 0))

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        """Return these rows' weights, scaled to add up to their effective number. None if even."""
        w = self.sample.weight_or_ones[rows] if self.uneven else None
        return None if w is None else w * w.sum() / (w @ w)

    def target(self, target: int, fit_index: int, rows: np.ndarray) -> np.ndarray:
        """What a code estimates in these rows: y within its fences, or whether it is one class."""
        y = self.sample.outcome.values[rows]
        if self.classes is not None:
            return y == (target if self.targets > 1 else 1)
        return np.clip(y, *self.fences[fit_index]) if self.loss.robust else y

    @cached_property
    def rising(self) -> np.ndarray:
        """The rows in the order of y."""
        return np.argsort(self.sample.outcome.values, kind="stable")

    @cached_property
    def fences(self) -> np.ndarray:
        """For each fit, the bounds beyond which the loss does not care how far y lies."""
        y, weight = self.sample.outcome.values, self.sample.weight_or_ones
        by_fit = map(self.rows_of, range(self.fit_count))
        return np.array([self.loss.fences(y[rows], weight[rows]) for rows in by_fit])

    def fenced(self, fit_index: int) -> "Training":
        """Return one fit's training set alone, with y clipped to its fences."""
        y, used = self.sample.outcome, self.trains[fit_index][self.cells]
        y = replace(y, values=np.clip(y.values, *self.fences[fit_index]) * used, stated=None)
        return Training(self.source, replace(self.sample.reweighted(used), y=y), None)

    def weights(self, columns: Sequence[str], key: Key) -> np.ndarray:
        """Return the weight of each of the key's levels, as (fits, levels)."""
        (weight,), _ = self.cell_sums(columns, key.size, lambda batch: (batch[key], [None]), 0)
        return self.trains @ weight
