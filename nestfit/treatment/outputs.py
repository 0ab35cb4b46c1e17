"""The few kinds of output column that every built-in coder is made of.

Each `array` is also the output's ONNX and SQL form, since an export traces it.

An output that is learned from y holds its numbers for each training set: fit 0 is the fit on all
rows, and the others each leave out a fold. `array` takes each row's fit index, or None for fit 0,
and `final` drops the other fits.
"""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from nestfit.treatment.inputs import Batch, Key, Level, Numeric, flat_index, look_up

FitIndex = np.ndarray | None


class Output(Protocol):
    def array(self, batch: Batch, fit_index: FitIndex) -> np.ndarray: ...

    def final(self) -> Self: ...


class _Fixed:
    def final(self) -> Self:
        return self


@dataclass(eq=False)
class Clean(_Fixed):
    """A number, held between two bounds if it has them, and filled in where it is missing."""

    number: Numeric
    fill: float | None
    low: float | None = None
    high: float | None = None

    def array(self, batch: Batch, fit_index: FitIndex) -> np.ndarray:
        x = batch[self.number]
        x = x if self.low is None else np.clip(x, self.low, self.high)
        return x if self.fill is None else np.where(np.isnan(x), self.fill, x)


@dataclass(eq=False)
class IsMissing(_Fixed):
    number: Numeric

    def array(self, batch: Batch, fit_index: FitIndex) -> np.ndarray:
        return np.isnan(batch[self.number])


@dataclass(eq=False)
class Indicator(_Fixed):
    level: Level
    position: int

    def array(self, batch: Batch, fit_index: FitIndex) -> np.ndarray:
        return batch[self.level] == self.position


@dataclass(eq=False)
class Lookup:
    """A value for each of a key's positions, such as a level's impact code."""

    key: Key
    table: np.ndarray  # (fits, key.size)

    def array(self, batch: Batch, fit_index: FitIndex) -> np.ndarray:
        if fit_index is None:
            return look_up(batch[self.key], self.table[0])
        return self.table.take(flat_index(fit_index, batch[self.key], self.table.shape))

    def final(self) -> Self:
        return replace(self, table=self.table[:1].copy())


@dataclass(eq=False)
class Spline:
    """A piecewise linear function of a number, which is constant beyond the outer knots."""

    number: Numeric
    knots: tuple[np.ndarray, ...]  # for each fit
    heights: tuple[np.ndarray, ...]
    missing: np.ndarray

    def array(self, batch: Batch, fit_index: FitIndex) -> np.ndarray:
        x = batch[self.number]
        if fit_index is None:
            return self.at(x, 0)
        values = np.empty(len(x))
        for v in range(len(self.knots)):
            rows = np.flatnonzero(fit_index == v)
            values[rows] = self.at(x[rows], v)
        return values

    def at(self, x: np.ndarray, v: int) -> np.ndarray:
        return np.where(np.isnan(x), self.missing[v], np.interp(x, self.knots[v], self.heights[v]))

    def final(self) -> Self:
        return replace(
            self, knots=self.knots[:1], heights=self.heights[:1], missing=self.missing[:1]
        )


@dataclass(eq=False)
class Sum:
    """A constant plus a weighted sum of other outputs."""

    terms: tuple[Any, ...]
    weights: np.ndarray  # (fits, terms)
    constant: np.ndarray  # (fits,)

    def array(self, batch: Batch, fit_index: FitIndex) -> np.ndarray:
        v = 0 if fit_index is None else fit_index.astype(np.intp)
        total = np.zeros(batch.n) + self.constant[v]
        for term, weights in zip(self.terms, self.weights.T, strict=True):
            total = total + weights[v] * term.array(batch, fit_index)
        return total

    def final(self) -> Self:
        terms = tuple(term.final() for term in self.terms)
        return replace(self, terms=terms, weights=self.weights[:1], constant=self.constant[:1])
