"""Sums and ratios of floats, and keeping NaN and infinities out of them."""

from typing import Any

import numpy as np


def has_gaps(X: np.ndarray) -> bool:
    """Whether X may hold a value that is not finite as a float32, by one quick dot product."""
    if X.dtype == object:  # as a traced row is
        return True
    flat = X.ravel("K")
    with np.errstate(all="ignore"):
        return not float(flat @ flat) < 1e70


def filled(X: np.ndarray, fill: Any) -> np.ndarray:
    """X itself, or a copy with `fill` in place of NaN and infinities."""
    return np.where(np.isfinite(X), X, fill) if has_gaps(X) else X


def ratio(above: Any, below: Any) -> np.ndarray:
    """Divide, with 0 where the denominator is not positive."""
    return above / np.where(below > 0, below, np.inf)


def add_at(totals: np.ndarray, index: np.ndarray, values: np.ndarray | None) -> None:
    """Add each value, or 1, to the total at its index. This is faster than `np.bincount`."""
    np.add.at(totals, index, 1.0 if values is None else values.astype(float, copy=False))


def effective_rows(weight: np.ndarray) -> float:
    """Return Kish's effective sample size: the number of equal weights that is as precise."""
    return weight.sum() ** 2 / (weight @ weight or 1)
