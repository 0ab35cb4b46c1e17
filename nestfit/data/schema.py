"""The columns that a model was fitted on, and how later tables are matched to them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import polars as pl

from nestfit.data import tables
from nestfit.data.names import listed, plain_spelling
from nestfit.data.tables import Kind, Table


def _loosely(name: str) -> str:
    return "_".join(plain_spelling(name).casefold().split())


@dataclass(frozen=True)
class Schema:
    kind: Kind
    labels: tuple[Any, ...]  # as the table has them: pandas allows labels that are not text
    types: tuple[str, ...] = ()  # see `tables.column_types`
    bits: tuple[int, ...] = field(default=(), compare=False)  # see `tables.column_bits`

    @classmethod
    def of(cls, X: Table) -> Self:
        labels = tuple(tables.column_labels(X))
        return cls(tables.kind_of(X), labels, tables.column_types(X), tables.column_bits(X))

    @cached_property
    def names(self) -> list[str]:
        return [str(label) for label in self.labels]

    @property
    def named(self) -> bool:
        return self.kind in ("pandas", "polars")

    def attributes(self) -> dict[str, Any]:
        """The fitted attributes by which an estimator knows its input."""
        attributes = {"schema_": self, "n_features_in_": len(self.labels)}
        if self.named:
            attributes["feature_names_in_"] = np.array(self.names, dtype=object)
        return attributes

    def record_on(self, estimator: Any) -> None:
        """Give an estimator those attributes, in place of an earlier fit's."""
        vars(estimator).pop("feature_names_in_", None)
        vars(estimator).update(self.attributes())

    def check_names(self, input_features: Any) -> None:
        """Check the argument of `get_feature_names_out`, in scikit-learn's words."""
        if input_features is None:
            return
        if len(input_features) != len(self.names):
            raise ValueError(
                f"input_features should have length equal to the {len(self.names)} columns."
            )
        if self.named and list(map(str, input_features)) != self.names:
            raise ValueError("input_features is not equal to feature_names_in_.")

    def positions(self, columns: Iterable[Any] | str, argument: str) -> list[int]:
        """Where the columns that a user listed are. An integer that is no name is a position."""
        index = {name: j for j, name in enumerate(self.names)}
        columns = [columns] if isinstance(columns, str) else list(columns)
        for column in columns:
            is_number = isinstance(column, int | np.integer) and not isinstance(column, bool)
            if is_number and 0 <= column < len(self.labels):
                index.setdefault(str(column), int(column))
        unknown = [column for column in columns if str(column) not in index]
        if unknown:
            raise ValueError(
                f"{argument} names columns that X lacks: {listed(unknown)}. "
                f"Choose from {listed(self.names)}."
            )
        return list(dict.fromkeys(index[str(column)] for column in columns))

    def match(self, X: Any, owner: str) -> Table:
        """The fitted columns of X, in the fitted order, in the library of X."""
        if isinstance(X, pd.Series) and len(self.labels) > 1:
            raise TypeError("X is a Series. For one row, pass X.to_dict() or table.iloc[[row]].")
        alone = isinstance(X, pd.Series | pl.Series) and len(self.labels) == 1
        if alone and (X.name in (None, "") or self.labels[0] in (0, "")):  # one of them has no name
            return tables.renamed(X.to_frame(), self.labels)
        X = tables.as_table(X)
        if not (self.named and tables.is_frame(X)):
            if X.shape[1] != len(self.labels):
                raise ValueError(
                    f"X has {X.shape[1]} features, but {owner} is expecting {len(self.labels)} "
                    "features as input. Pass the columns that it was fitted on, in their order."
                )
            return X
        names, given = self.names, tables.column_names(X)
        if names == given:
            return X
        return tables.renamed(tables.select(X, self.find(given, owner)), self.labels)

    def find(self, given: Sequence[str], owner: str) -> list[int]:
        """Where each fitted column is. Case and spaces may differ, if no doubt is left."""
        index = {name: j for j, name in enumerate(given)}
        spare = defaultdict(list)
        for name in index.keys() - self.names:
            spare[_loosely(name)].append(name)
        lacking = [name for name in self.names if name not in index]
        claims = Counter(map(_loosely, lacking))
        for name in lacking:
            alike = sorted(spare[key := _loosely(name)])
            if len(alike) == claims[key] == 1:
                index[name] = index[alike[0]]
            elif alike:
                raise ValueError(
                    f"X lacks the column {name!r} that {owner} was fitted on, and it is not clear "
                    f"whether {listed(alike)} stands for it. Use the fitted names."
                )
        if absent := [name for name in lacking if name not in index]:
            raise ValueError(
                f"X lacks columns that {owner} was fitted on: {listed(absent)}. "
                "Add them, with nulls where the values are unknown."
            )
        return [index[name] for name in self.names]

    def conform(self, X: Any, owner: str) -> Table:
        """As `match`, and in the library that the fit saw, which other people's code may need."""
        X = tables.to_kind(self.match(X, owner), self.kind, self.labels)
        if tables.is_frame(X) and tuple(tables.column_labels(X)) != self.labels:
            X = tables.renamed(X, self.labels)
        return tables.with_types(X, self.types)

    @contextmanager
    def blaming_text(self, X: Table, remedy: str = "") -> Iterator[None]:
        """If a learner fails on X, which conforms, name a column that has turned to text.

        With a `remedy`, name any column of text.
        """
        try:
            yield
        except (TypeError, ValueError) as error:
            numbers = [j for j, fitted in enumerate(self.types) if fitted == "number"]
            for j in range(len(self.names)) if remedy else numbers:
                text = next((v for v in tables.column(X, j) if isinstance(v, str)), None)
                if text is not None and repr(self.names[j]) not in str(error):
                    has = "has" if remedy else "held numbers at fit, but now has"
                    raise ValueError(
                        f"Column {self.names[j]!r} {has} text such as {text!r}. "
                        + (remedy or "Convert it to numbers.")
                    ) from error
            raise
