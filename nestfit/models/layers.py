"""The fitted form of the linear model and the network: an encoding of the inputs, then layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from nestfit.models.staged import Matrix, Objective

SAMPLED_ROWS = 20_000  # enough to place the knots
MOST_FEATURES = 800  # a wider table keeps the columns that are most correlated with y
MOST_CELLS = 25_000_000  # rows times features, beyond which columns get fewer pieces
BLOCK_ROWS = 1_024  # that are encoded at once
EXTRAPOLATION = 0.25  # how far a line continues past the training range, as a share of that range
LINEAR_CODERS = ("impact", "joint", "pairs", "smooth", "text")  # already on the scale of y

Layer = tuple[np.ndarray, np.ndarray]  # weights and bias


class Piece(NamedTuple):
    """One feature of a column x: `(clip(x, low, high) - centre) / scale`."""

    low: float
    high: float
    centre: float
    scale: float


@dataclass(frozen=True)
class PiecewiseLinearEncoder:
    """Features whose weighted sums are the piecewise linear functions of each column.

    A column that varies has one `Piece` over its whole range, and may have more between its
    quantiles. A missing value is 0 in each. No value, however far, takes a feature much beyond
    its training range. The arrays have an entry for each feature.
    """

    source: np.ndarray  # the position of the feature's column
    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(
        cls, X: Matrix, objective: Objective, pieces: np.ndarray, piece_scale: float = 1.0
    ) -> Self:
        """Cut each column into at most its number of `pieces`. A column with 0 is left out.

        Together, a column's pieces vary `piece_scale` times as much as the whole column does.
        """
        sampled = slice(None, None, -(-X.shape[0] // SAMPLED_ROWS))
        values, columns = dense(X[sampled]), np.flatnonzero(pieces)
        if len(columns) > MOST_FEATURES:
            gradient = objective.gradient(np.zeros(objective.y.shape))[sampled]
            strength = association(np.nan_to_num(values[:, columns]), gradient)
            columns = columns[strongest(strength, MOST_FEATURES)]
        ordered = np.sort(values.T[columns], axis=1)
        curved = (pieces[columns] > 1) & ((np.diff(ordered, axis=1) > 0).sum(axis=1) > 1)
        spare_features = min(MOST_FEATURES, MOST_CELLS // X.shape[0]) - len(columns)
        most_pieces = spare_features // max(curved.sum(), 1)
        features: list[tuple] = [
            (j, *piece)
            for j, column in zip(columns, ordered, strict=True)
            for piece in _cut(column[~np.isnan(column)], min(pieces[j], most_pieces), piece_scale)
        ]
        always_zero = (0, *Piece(low=0, high=0, centre=0, scale=1))
        source, low, high, centre, scale = np.array(features or [always_zero], float).T
        return cls(source.astype(int), low, high, centre, scale)

    def __call__(self, X: Matrix) -> np.ndarray:
        values = dense(X).take(self.source, axis=1)
        np.minimum(np.maximum(values, self.low, out=values), self.high, out=values)
        values -= self.centre
        values /= self.scale
        values[np.isnan(values)] = 0
        return values

    def in_blocks(self, X: Matrix, dtype: type) -> np.ndarray:
        """Encode many rows, without a second copy of the result in memory."""
        values: np.ndarray = np.empty((X.shape[0], len(self.source)), dtype)
        for rows in blocks(len(values)):
            values[rows] = self(X[rows])
        return values


def pieces_for(coders: np.ndarray, pieces: int) -> np.ndarray:
    """The number of pieces for each column, given the coder that made it."""
    return np.where(np.isin(coders, LINEAR_CODERS), 1, pieces)


def association(X: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each column's absolute correlation with the targets' columns, up to a common factor."""
    centred = X - X.mean(axis=0)
    length = np.linalg.norm(centred, axis=0) + np.finfo(float).tiny
    return np.linalg.norm(centred.T @ targets, axis=1) / length


def strongest(strength: np.ndarray, count: int) -> np.ndarray:
    """The positions of the `count` greatest values, in their own order."""
    return np.sort(np.argsort(-strength, kind="stable")[:count])


def _cut(known: np.ndarray, pieces: int, piece_scale: float) -> list[Piece]:
    """The features of one column, from its sorted values."""
    if len(known) == 0 or known[-1] - known[0] <= 1e-12 * max(-known[0], known[-1]):
        return []
    tail = 1 + len(known) // 200
    bulk = known[-1 - tail] - known[tail]
    if bulk > 0:  # an outlier must not squeeze the other values together
        known = known.clip(known[tail] - bulk, known[-1 - tail] + bulk)
    low, span = known[0], known[-1] - known[0]
    share = (known - low) / span
    # A rare indicator is not scaled up, so that its weight is shrunk as its few rows deserve.
    spread = 0.5 if ((share == 0) | (share == 1)).all() else max(share.std(), 0.05)
    found = [Piece(*_widened(low, known[-1]), low + span * share.mean(), span * spread)]
    knots = known[np.linspace(0, len(known) - 1, max(pieces, 1) + 1).astype(int)]
    knots = knots[np.diff(knots, prepend=-np.inf) > 1e-6 * span]  # rounding errors are no knots
    if len(knots) > 2:
        size = 0.4 * np.sqrt(len(knots) - 1) / piece_scale  # a piece from 0 to 1 has an SD of 0.4
        found += [Piece(a, b, known.clip(a, b).mean(), (b - a) * size) for a, b in pairwise(knots)]
    return found


@dataclass(frozen=True)
class Layers:
    """A fitted score: the encoded columns go through the layers, and the result is clipped.

    There is a ReLU between layers. A linear model has one layer.
    """

    encoder: PiecewiseLinearEncoder
    layers: tuple[Layer, ...]
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(
        cls,
        encoder: PiecewiseLinearEncoder,
        layers: Sequence[Layer],
        added: np.ndarray,
        objective: Objective,
    ) -> Self:
        """Convert layers from the objective's units, and bound them by the training rows' scores.

        `added` has the layers' outputs for those rows, or the least and the greatest of them.
        """
        *first, (weights, bias) = [(w.astype(float), b.astype(float)) for w, b in layers]
        last = objective.unit * weights, objective.score(bias)
        ends = _widened(added.min(axis=0).astype(float), added.max(axis=0).astype(float))
        low, high = objective.score(np.array(ends))
        if objective.y.shape[1] == 1 and not objective.has_base:
            limits = objective.loss.link(np.array(_widened(objective.y.min(), objective.y.max())))
            low, high = np.clip([low, high], *limits)
        return cls(encoder, (*first, last), low, high)

    def __call__(self, X: Matrix) -> np.ndarray:
        scores = [forward(self.encoder(X[rows]), self.layers) for rows in blocks(X.shape[0])]
        return np.minimum(np.maximum(np.concatenate(scores), self.low), self.high)


def hidden(values: np.ndarray, layers: Sequence[Layer]) -> np.ndarray:
    """Pass values through layers that each end in a ReLU."""
    for weights, bias in layers:
        values = values @ weights
        values += bias
        np.maximum(values, 0, out=values)
    return values


def forward(values: np.ndarray, layers: Sequence[Layer]) -> np.ndarray:
    """Pass values through hidden layers and a last, linear one."""
    weights, bias = layers[-1]
    return hidden(values, layers[:-1]) @ weights + bias


def blocks(rows: int) -> list[slice]:
    """Slices that cover so many rows, and one slice if there are none."""
    return [slice(start, start + BLOCK_ROWS) for start in range(0, max(rows, 1), BLOCK_ROWS)]


def dense(X: Matrix) -> np.ndarray:
    return X.toarray() if sparse.issparse(X) else X  # type: ignore[union-attr]


def _widened(low: float, high: float) -> tuple[float, float]:
    margin = EXTRAPOLATION * (high - low)
    return low - margin, high + margin
