"""The table operations that nestfit needs, for pandas, polars, NumPy and sparse matrices."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache, singledispatch
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

from nestfit.data.names import listed

Table: TypeAlias = Any  # a pandas or polars DataFrame, a 2-D array, or a CSR matrix
Kind: TypeAlias = Literal["pandas", "polars", "numpy", "sparse"]

_POLARS_LEVELS = (pl.Categorical, pl.Enum)
_POLARS_BITS: dict[Any, int] = {
    pl.Float32: 32,
    **dict.fromkeys([pl.Boolean, pl.Int8, pl.Int16, pl.UInt8, pl.UInt16], 16),
}
_POLARS_NUMBERS = {
    *(pl.Float32, pl.Float64, pl.Int8, pl.Int16, pl.Int32, pl.Int64),
    *(pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64),
}


@singledispatch
def as_table(X: Any) -> Table:
    """Check what a caller passed as X. A dict of scalars is one row, and texts are a column."""
    if isinstance(X, pl.LazyFrame):
        raise TypeError("X is a polars LazyFrame, which only Treatment takes. Pass X.collect().")
    if isinstance(X, pd.Series | pl.Series):
        X = X.to_frame()
    elif isinstance(X, Mapping) and not sparse.issparse(X):  # a DOK matrix is a dict
        X = pd.DataFrame([_encodable(X)] if is_record(X) else X)
    elif isinstance(X, list) and X and isinstance(X[0], Mapping):
        X = pd.DataFrame(list(map(_encodable, X)))
    if is_frame(X):
        if isinstance(X, pd.DataFrame) and len(set(names := column_names(X))) < len(names):
            repeated = [name for name, count in Counter(names).items() if count > 1]
            raise ValueError(f"X has duplicated column names: {listed(repeated)}. Rename them.")
        return X
    if sparse.issparse(X):
        return X.tocsr()
    if isinstance(X, list | tuple | np.ndarray | pd.api.extensions.ExtensionArray) and _are_texts(
        X
    ):
        return np.array(X, dtype=object)[:, None]
    array = np.asarray(X)
    if array.dtype.kind == "U" and not isinstance(X, np.ndarray):
        array = np.array(X, dtype=object)  # rows that mix text and numbers keep their numbers
    if array.ndim != 2:
        raise ValueError(
            f"X must be a data frame or a 2-D array, but this {type(X).__name__} has shape "
            f"{array.shape}. Reshape your data to one row for each sample."
        )
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported: split X into real and imaginary columns.")
    return array


def _encodable(row: Mapping) -> dict:
    """Escape lone surrogates, as in JSON cut inside an emoji, which a frame cannot hold."""
    return {
        key: value.encode(errors="backslashreplace").decode() if type(value) is str else value
        for key, value in row.items()
    }


def _are_texts(X: Any) -> bool:
    return getattr(X, "ndim", 1) == 1 and len(X) > 0 and pd.api.types.infer_dtype(X) == "string"


def is_record(X: Any) -> bool:
    """Whether X is one row given as a dict."""
    vectors = (list, tuple, np.ndarray, pd.Series, pl.Series)
    return isinstance(X, Mapping) and not any(isinstance(value, vectors) for value in X.values())


def is_frame(X: Any) -> bool:
    return isinstance(X, pd.DataFrame | pl.DataFrame)


def kind_of(X: Table) -> Kind:
    if isinstance(X, pd.DataFrame):
        return "pandas"
    if isinstance(X, pl.DataFrame):
        return "polars"
    return "sparse" if sparse.issparse(X) else "numpy"


def column_labels(X: Table) -> list[Any]:
    """Return the column labels, which in pandas need not be text. An array has x0, x1, ..."""
    if is_frame(X):
        return X.columns.tolist() if isinstance(X, pd.DataFrame) else X.columns
    return [f"x{j}" for j in range(X.shape[1])]


def column_names(X: Table) -> list[str]:
    labels = column_labels(X)
    return list(map(str, labels)) if isinstance(X, pd.DataFrame) else labels


def column_types(X: Table) -> tuple[str, ...]:
    """For each column of a frame: "number", "category" or "other"."""
    if isinstance(X, pl.DataFrame):
        return tuple(map(_polars_type, map(type, X.dtypes)))
    return tuple(
        "number" if dtype.kind in "iuf" else "category" if dtype.name == "category" else "other"
        for dtype in (X.dtypes.tolist() if isinstance(X, pd.DataFrame) else ())
    )


def column_bits(X: Table) -> tuple[int, ...]:
    """32 for each column of float32, 16 for a type that it can hold, and otherwise 64."""
    if not is_frame(X):
        return (_bits(X.dtype),) * X.shape[1]
    dtypes = map(type, X.dtypes) if isinstance(X, pl.DataFrame) else X.dtypes.tolist()
    return tuple(map(_bits, dtypes))


def _bits(dtype: Any) -> int:
    if isinstance(dtype, np.dtype):
        return 32 if dtype == np.float32 else 16 if dtype.itemsize <= 2 else 64
    return _POLARS_BITS.get(dtype, 64) if isinstance(dtype, type) else 64


@cache
def _polars_type(dtype: Any) -> str:
    return "number" if dtype.is_numeric() else "category" if dtype in _POLARS_LEVELS else "other"


@singledispatch
def plain_numbers(X: Table) -> np.ndarray | None:
    """The table as one array, if its types are all NumPy's numbers. It may share X's memory."""
    if isinstance(X, pl.DataFrame):
        return X.to_numpy() if _POLARS_NUMBERS.issuperset(map(type, X.dtypes)) else None
    dtypes = set(X.dtypes.tolist()) if isinstance(X, pd.DataFrame) else {X.dtype}
    if sparse.issparse(X) or not all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes):
        return None
    dtype = np.result_type(*dtypes)
    return X.to_numpy(dtype) if isinstance(X, pd.DataFrame) else np.asarray(X, dtype)


def with_types(X: Table, types: tuple[str, ...]) -> Table:
    """Restore the types that a dict, another library or a batch of nulls has lost."""
    given = column_types(X)
    if given == types:
        return X
    for j, (found, wanted) in enumerate(zip(given, types, strict=False)):
        if found == wanted or wanted == "other":
            continue
        values = column(X, j)
        if isinstance(X, pl.DataFrame):
            if wanted == "category":
                texts = values.cast(pl.String)  # CatBoost crashes on a Categorical, and not on this
                X = X.with_columns(texts.cast(pl.Enum(texts.drop_nulls().unique().sort())))
            elif values.null_count() == len(values):
                X = X.with_columns(values.cast(pl.Float64))
            continue
        values = values.astype("category") if wanted == "category" else values
        if wanted == "number" and values.isna().all():
            values = np.full(len(values), np.nan)
        X = X.copy(deep=False)
        X.isetitem(j, values)
    return X


def take(X: Table, rows: np.ndarray | slice) -> Table:
    """Return the rows at these positions."""
    if isinstance(X, pd.DataFrame):
        return X.iloc[rows]
    if isinstance(rows, slice):
        return X[rows]
    if isinstance(X, np.ndarray):  # along its layout, which is twice as fast as X[rows]
        return X.T.take(rows, axis=1).T if X.flags.fnc else X.take(rows, axis=0)
    if isinstance(X, pl.DataFrame) and set(map(type, X.dtypes)) == {pl.Float64}:
        with suppress(RuntimeError):  # one block of floats stays one, which no learner has to copy
            return to_kind(take(X.to_numpy(allow_copy=False), rows), "polars", X.columns)
    return X[rows]


def random_rows(rows: np.ndarray, most: int, seed: Any = 0) -> np.ndarray:
    """Return a random sample of these positions, in order, or all of them if they are few."""
    return np.sort(np.random.default_rng(seed).choice(rows, min(most, len(rows)), replace=False))


def select(X: Table, positions: Sequence[int]) -> Table:
    if isinstance(X, pd.DataFrame):
        return X.take(list(positions), axis=1)
    return X[:, list(positions)]


def column(X: Table, position: int) -> Any:
    """A series or a vector."""
    return X.iloc[:, position] if isinstance(X, pd.DataFrame) else X[:, position]


def row(X: Table, position: int) -> Sequence[Any]:
    """The cells of one row."""
    if isinstance(X, pd.DataFrame):
        return X.iloc[position].tolist()
    return X.row(position) if isinstance(X, pl.DataFrame) else X[position].tolist()


def as_floats(X: Table) -> np.ndarray:
    """A dense table of numbers as an array, with NaN for missing values."""
    if isinstance(X, pl.DataFrame):
        return X.cast(pl.Float64).to_numpy()
    return X.to_numpy(float, na_value=np.nan) if isinstance(X, pd.DataFrame) else X.astype(float)


def copied(X: Table) -> Table:
    """Return a copy that a learner may write to."""
    if isinstance(X, np.ndarray):
        return X.copy(order="K")
    if isinstance(X, pd.DataFrame) or sparse.issparse(X):
        return X.copy()  # deep, because scikit-learn's copy=False gets around copy-on-write
    return X.clone() if isinstance(X, pl.DataFrame) else X


def renamed(X: Table, names: Sequence[Any]) -> Table:
    if isinstance(X, pd.DataFrame):
        return X.set_axis(list(names), axis="columns")
    if isinstance(X, pl.DataFrame):
        return X.rename(dict(zip(X.columns, map(str, names), strict=True)))
    return X


@singledispatch
def to_kind(X: Table, kind: Kind, names: Sequence[Any] | None = None) -> Table:
    """Convert between libraries. `names` label an array's columns. Sparse stays sparse."""
    if kind_of(X) in (kind, "sparse"):
        return X
    if kind in ("numpy", "sparse"):
        return X.to_numpy() if is_frame(X) else X
    if isinstance(X, pl.DataFrame):
        return X.to_pandas()
    if isinstance(X, pd.DataFrame):
        return pl.from_pandas(renamed(X, column_names(X)))
    names = column_names(X) if names is None else list(names)
    if X.dtype == object:
        return to_kind(pd.DataFrame(X, columns=names).infer_objects(), kind)
    if kind == "pandas":
        return pd.DataFrame(X, columns=names, copy=False)
    if X.dtype.kind not in "biuf":
        return pl.DataFrame(X, schema=names, orient="row")
    n, flat = len(X), pl.Series(X.ravel("F"))  # slices of it are far quicker to make than columns
    return pl.DataFrame([flat.slice(j * n, n).alias(name) for j, name in enumerate(names)])


def like(X: Table, values: Table, names: Sequence[str]) -> Table:
    """`values` under these names, in the library of X and with its index."""
    if isinstance(X, pd.DataFrame) and isinstance(values, np.ndarray) and values.dtype != object:
        return pd.DataFrame(values, X.index, _labels(*names).view(), copy=False)
    table = to_kind(renamed(values, names), kind_of(X), names)
    return table.set_axis(X.index) if isinstance(table, pd.DataFrame) else table


@lru_cache(64, typed=True)
def _labels(*names: str) -> pd.Index:
    """Return a cached index, since making one takes longer than making a small frame."""
    return pd.Index(list(names))


def beside(tables: Sequence[Table]) -> Table:
    """Join the columns of tables of one library, row by position. Any sparse part wins."""
    first = tables[0]
    if len(tables) == 1:
        return first
    if any(map(sparse.issparse, tables)):
        return sparse.hstack([sparse.csr_matrix(to_kind(t, "numpy")) for t in tables], "csr")
    if isinstance(first, pd.DataFrame):
        parts = [renamed(table, column_names(table)).reset_index(drop=True) for table in tables]
        return pd.concat(parts, axis="columns").set_axis(first.index)
    if isinstance(first, pl.DataFrame):
        return pl.DataFrame([column for table in tables for column in table])
    return np.hstack(tables)


def below(tables: Sequence[Table]) -> Table:
    """Join the rows of tables of one library."""
    if isinstance(tables[0], pd.DataFrame):
        return pd.concat(tables)
    if isinstance(tables[0], pl.DataFrame):
        return pl.concat(tables, how="vertical_relaxed")
    return sparse.vstack(tables, "csr") if sparse.issparse(tables[0]) else np.concatenate(tables)


def spread(X: Table, present: np.ndarray) -> Table:
    """Put the rows of X where `present` is true, and missing values in the other rows."""
    if present.all():
        return X
    if isinstance(X, np.ndarray) and X.dtype.kind == "f":
        whole = np.full((len(present), X.shape[1]), np.nan, X.dtype)
        whole[np.flatnonzero(present)] = X
        return whole
    source = np.where(present, np.cumsum(present) - 1, -1)
    if isinstance(X, pl.DataFrame):
        return X.select(pl.all().gather(pl.Series(source).replace(-1, None)))
    frame = pd.DataFrame(X.toarray() if sparse.issparse(X) else X)
    frame = frame.reset_index(drop=True).reindex(source)
    return frame if isinstance(X, pd.DataFrame) else frame.to_numpy()


def from_rows(X: Table, parts: Sequence[tuple[Sequence[int], np.ndarray | slice]]) -> Table:
    """Return a table like X whose columns come from different rows of X.

    Each part is some columns and the rows that they are taken from, where -1 gives missing values.
    Every column is in one part, and all parts have as many rows.
    """
    blocks = [_take_or_null(select(X, columns), rows) for columns, rows in parts if len(columns)]
    order = np.argsort([j for columns, _ in parts for j in columns]).tolist()
    table = beside(blocks)
    return renamed(table if order == sorted(order) else select(table, order), column_labels(X))


def _take_or_null(X: Table, rows: np.ndarray | slice) -> Table:
    if isinstance(rows, slice):
        return take(X, rows)
    present = rows >= 0
    return spread(take(X, rows[present]), present)


def result_table(columns: Mapping[str, Any], kind: Kind) -> Table:
    """Return a table of results: polars for polars input, and pandas otherwise."""
    return pl.DataFrame(dict(columns), strict=False) if kind == "polars" else pd.DataFrame(columns)
