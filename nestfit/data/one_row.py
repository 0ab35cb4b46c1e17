"""One row in and one row out, without the cost of a table's machinery."""

from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from nestfit.data.columns import split
from nestfit.data.tables import Kind, Table, kind_of


def only_row(X: Table) -> list[Any]:
    """The values of a table that has one row."""
    if isinstance(X, pl.DataFrame):
        return list(X.row(0))
    if isinstance(X, pd.DataFrame):
        values = list(X.to_numpy(dtype=object)[0])  # which turns a UUID into bytes
        return [X.iat[0, j] if type(v) is bytes else v for j, v in enumerate(values)]
    return [column[0] for column in split(X)]


class RowMaker:
    """One-row results under fixed names, made without building the names again for each."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.columns = pd.Index(names)

    def of_kind(self, values: np.ndarray, kind: Kind, index: pd.Index | None = None) -> Table:
        if kind == "pandas":
            return pd.DataFrame(values, index, self.columns.view(), copy=False)
        if kind == "polars":  # many times as fast as making a Series for each value
            return pl.Series(values[0]).to_frame().transpose(column_names=self.names)
        return values

    def like(self, values: np.ndarray, X: Table) -> Table:
        return self.of_kind(values, kind_of(X), X.index if isinstance(X, pd.DataFrame) else None)
