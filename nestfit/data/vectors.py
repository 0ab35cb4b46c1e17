"""Reading the arguments that give one value for each row."""

import warnings
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from sklearn.exceptions import DataConversionWarning

from nestfit.data.columns import EXACT_INTEGERS
from nestfit.data.tables import Table


def read_vector(values: Any, argument: str, X: Table) -> np.ndarray:
    """One value for each row of X, in the same order, with none missing."""
    if isinstance(values, str):
        raise TypeError(
            f"{argument} must hold one value for each row, but it is the text {values!r}. "
            f"Pass the column itself: {argument}=table[{values!r}]."
        )
    check_order(values, X, argument)
    vector = values.to_numpy() if isinstance(values, pl.Series) else np.asarray(values)
    if vector.dtype.kind == "U" and isinstance(values, list | tuple):
        vector = np.array(values, dtype=object)  # or a NaN among text would become "nan"
    if vector.ndim == 2 and vector.shape[1] == 1:
        warnings.warn(
            f"A column-vector {argument} was passed when a 1d array was expected.",
            DataConversionWarning,
            stacklevel=2,
        )
        vector = vector[:, 0]
    if vector.shape != (X.shape[0],):
        raise ValueError(
            f"{argument} has shape {vector.shape}, but X has {X.shape[0]} rows. "
            "Pass one value for each row."
        )
    if vector.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {argument}. Pass real numbers.")
    if vector.dtype == object:
        inferred = pd.Series(vector, dtype=object).infer_objects().to_numpy()
        vector = vector if inferred.dtype == object else inferred
        if len(vector) and isinstance(vector[0], Decimal):
            numbers = pd.to_numeric(vector, errors="coerce")
            vector = vector if (np.abs(numbers) >= EXACT_INTEGERS).any() else numbers
    bad = ~np.isfinite(vector) if vector.dtype.kind == "f" else pd.isna(vector)
    if vector.dtype.kind in "OU" and not bad.any():
        bad = vector == ""  # as some readers give a blank cell
    if bad.any():
        raise ValueError(
            f"{argument} is missing (NaN or blank) or infinite in {bad.sum()} of {len(bad)} rows, "
            f"first at position {bad.argmax()}. Drop those rows, or fill in their values."
        )
    return vector


def check_order(values: Any, X: Table, argument: str, numbered_is_positional: bool = False) -> None:
    """Rows are matched by position, so refuse an index that says otherwise."""
    if not (isinstance(values, pd.Series | pd.DataFrame) and isinstance(X, pd.DataFrame)):
        return
    index, expected = values.index, X.index
    if numbered_is_positional and index.equals(pd.RangeIndex(len(index))):
        return
    if len(index) != len(expected) or index.equals(expected):
        return
    if index.nlevels == expected.nlevels and index.isin(expected).all():
        raise ValueError(
            f"X and {argument} have the same index labels in a different order. Use "
            f"{argument}.loc[X.index] to match rows by label, or {argument}.to_numpy() to match "
            "them by position."
        )


def as_numbers(vector: np.ndarray, argument: str, remedy: str) -> np.ndarray:
    try:
        numbers = vector.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{argument} must hold numbers ({error}). {remedy}") from None
    if vector.dtype.kind in "Mm" or not np.isfinite(numbers).all():
        raise ValueError(f"{argument} must hold finite numbers, not {vector.dtype}. {remedy}")
    return numbers


def as_times(vector: np.ndarray) -> np.ndarray:
    """Numbers, durations or instants in UTC: anything whose order is not in doubt."""
    if vector.dtype.kind in "iufMm":
        return vector.astype(np.int64) if vector.dtype.kind == "u" else vector
    if isinstance(vector[0], Decimal):
        return vector.astype(np.int64)
    if isinstance(vector[0], pd.Period):
        return pd.PeriodIndex(vector).start_time.to_numpy()
    instants = pd.to_datetime(vector, utc=True, format="ISO8601", errors="coerce")
    if instants.hasnans:
        raise ValueError(
            f"time must hold numbers, dates or ISO 8601 text, but it has "
            f"{vector[instants.isna()][0]!r}. Parse it first, with its format."
        )
    return instants.tz_localize(None).to_numpy()


def ranked(vector: np.ndarray, argument: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's position among the sorted distinct values, and those values."""
    codes, distinct = pd.factorize(vector)
    try:
        order = np.argsort(distinct)
    except TypeError:
        kinds = ", ".join(sorted({type(value).__name__ for value in distinct}))
        raise ValueError(f"{argument} mixes types ({kinds}). Convert it to one type.") from None
    return np.argsort(order)[codes], distinct[order].astype(vector.dtype)
