"""The traced forms of nestfit's own functions, where their NumPy code cannot be traced.

The library declares each with `functools.singledispatch`, and so needs no import of this folder.
"""

from collections.abc import Sequence
from functools import singledispatch
from itertools import pairwise
from typing import Any

import numpy as np

from nestfit.data import notation as notations
from nestfit.data import tables
from nestfit.data.missing import Missing
from nestfit.data.names import listed
from nestfit.data.sample import read_exposure
from nestfit.exceptions import NotExportable
from nestfit.export import reading
from nestfit.export.estimators import exported, exported_score
from nestfit.export.traced import Traced, checked, find, take, traced
from nestfit.export.trees import Tree, count_edges, sums_of
from nestfit.learners.offsets import raw_score
from nestfit.learners.outputs import as_prediction, class_scores, transform_or_predict
from nestfit.models.forest import RandomTrees, leaf_totals
from nestfit.models.trees import tree_sums
from nestfit.treatment.inputs import (
    FIRST_LEVEL,
    MISSING,
    NEW,
    POOLED,
    RARE,
    Batch,
    Bin,
    Level,
    Number,
    Pair,
    look_up,
)
from nestfit.treatment.outputs import Output, Sum
from nestfit.treatment.plan import Plan, apply_plan
from nestfit.treatment.prose import Style, Terms

FEW_TERMS = 8  # a longer sum is one dot product, so that SQL does not take a step for each term


@tables.as_table.register(Traced)
@tables.to_kind.register(Traced)
def _unchanged(X: Traced, *args: Any, **options: Any) -> Traced:
    return X


@tables.plain_numbers.register(Traced)
@as_prediction.register(Traced)
def _as_doubles(X: Traced, *args: Any) -> Traced:
    return X.astype(float)


@Missing.cells.register(Traced)
def _missing_cells(missing: Missing, X: Traced, positions: Sequence[int]) -> np.ndarray:
    if not positions:
        return np.zeros((X.shape[0], 0), dtype=bool)
    return np.column_stack([reading.is_absent(X[:, j], missing.markers(j)) for j in positions])


@read_exposure.register(Traced)
def _exposure(column: Traced, name: str) -> Traced:
    amount = reading.typed(column, "number")
    return checked(amount, ~(amount >= 0), f"{name} is missing or negative", amount)


@transform_or_predict.register(Traced)
@class_scores.register(Traced)
def _stage_output(X: Traced, model: Any) -> Traced:
    return exported(model, X)


@raw_score.register(Traced)
def _raw_score(X: Traced, model: Any, *args: Any) -> Traced:
    return exported_score(model, X)


@tree_sums.register(Traced)
def _tree_sums(X: Traced, booster: Any, first: int, count: int) -> Traced:
    from nestfit.export.estimators.lightgbm import export_sums  # LightGBM is slow to import

    return export_sums(booster, X, first, count)


@leaf_totals.register(Traced)
def _leaf_totals(X: Traced, forest: RandomTrees) -> Traced:
    def tree(first: int, end: int, output: int) -> Tree:
        nodes = slice(first, end)
        left, right = np.maximum(forest.children[nodes] - first, -1).T
        splits = forest.feature[nodes].astype(int), forest.threshold[nodes].astype(float), left < 0
        return Tree.of_nodes(*splits, left, right, forest.values[nodes, output].astype(float))

    spans = list(pairwise([*forest.roots, len(forest.feature)]))
    return sums_of(X, [[tree(*span, k) for span in spans] for k in range(forest.values.shape[1])])


@look_up.register(Traced)
def _look_up(positions: Traced, table: np.ndarray) -> Traced:
    return take(table, positions)


class TracedRow(Batch):
    """The one row that a Treatment's parts read during an export."""

    def __init__(self, row: Traced, names: Sequence[str]) -> None:
        self.n, self.values, self.raw = 1, {}, dict(zip(names, row.T, strict=True))

    def __getitem__(self, source: Any) -> Any:
        if source not in self.values:
            self.values[source] = _input(source, self)
        return self.values[source]


@apply_plan.register(Traced)
def _treated(X: Traced, plan: Plan, fit_index: int) -> Traced:
    plan.refuse_code("ONNX or SQL")
    if prose := {part.column: 0 for part in plan.parts if isinstance(part, Terms | Style)}:
        raise NotExportable(
            f"The text coder reads {listed(prose)} as prose, which cannot be exported as ONNX "
            "or SQL. Drop those columns, or name them in categorical=."
        )
    row = TracedRow(X, plan.schema.names)
    for reader in plan.readers:  # tell the self-check what each column holds
        if row.raw[reader.column].is_raw:
            raw = row.raw[reader.column][0].op
            if isinstance(reader, Level):
                raw.vocabularies.append(reader.vocabulary)
            else:
                raw.numbers.append(reader)
    made = [traced(_output(output, row)).astype(float) for output in plan.outputs]
    copied = [row.raw[name] for name in plan.passthrough]
    return traced(np.hstack([np.empty(0), *made, *copied])[None]).as_sparse(plan.sparse)


def _output(output: Output, row: TracedRow) -> np.ndarray:
    if isinstance(output, Sum) and len(output.terms) > FEW_TERMS:
        terms = np.column_stack([_output(term, row) for term in output.terms])
        return terms @ output.weights[0] + output.constant[0]
    return output.array(row, None)


@singledispatch
def _input(source: Any, row: TracedRow) -> Any:
    """The value of one of a Treatment's inputs. By default, its own arithmetic is traced."""
    return source.array(row)


@_input.register
def _number(number: Number, row: TracedRow) -> Any:
    column, strict = row.raw[number.column], number.strays == "error"
    if number.notation is None or (number.notation == notations.BOOLEAN and strict):
        return reading.typed(column, number.content, number.is_local)
    return reading.written(
        column, number.notation, number.strays, number.unit, number.symbols, number.is_local
    )


@_input.register
def _level(level: Level, row: TracedRow) -> Any:
    column, order = row.raw[level.column], np.arange(len(level.vocabulary))
    positions = np.where(order < level.kept, FIRST_LEVEL + order, RARE).tolist()
    found = reading.level(column, level.vocabulary, positions, NEW, MISSING)
    if not level.strays_of:
        return found
    pool = dict(zip(level.vocabulary.keys, positions, strict=True))
    found = np.where(reading.is_absent(column, notations.MARKERS), MISSING, found)
    pooled = pool.get(POOLED[level.strays_of.content], NEW)
    return np.where(np.isnan(row[level.strays_of]), found, pooled)


@_input.register
def _bin(bins: Bin, row: TracedRow) -> Any:
    return count_edges(row[bins.number], np.append(-np.inf, bins.edges))


@_input.register
def _pair(pair: Pair, row: TracedRow) -> Any:
    positions = dict(zip(pair.seen.tolist(), range(1, pair.size), strict=True))
    return find(row[pair.first] * pair.second.size + row[pair.second], positions, NEW)
