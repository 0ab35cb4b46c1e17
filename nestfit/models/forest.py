"""Extremely randomized trees (Geurts and others 2006), which gain from near copies of a row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial, singledispatch
from typing import Any, Self

import numpy as np

from nestfit.data.floats import filled
from nestfit.data.sample import Sample
from nestfit.data.tables import Table
from nestfit.learners.stopping import Trial
from nestfit.losses import Loss, target_columns
from nestfit.models.layers import blocks, dense, strongest
from nestfit.models.staged import Learner, Matrix, Objective, StagedFit
from nestfit.models.trees import gains

SPLIT_ROWS = (256, 64, 16, 6, 3)  # in each round, the fewest rows of a node that is split
MOST_COLUMNS = 64
MOST_LEAVES = 8_192  # in a tree


class ExtraTrees(Learner):
    """A forest of extremely randomized trees. Each round lets the same trees grow deeper.

    It uses the 64 columns with the most gain in a quick booster. A leaf is shrunk toward its
    parent, so that none stores an outcome as it is. It estimates a mean, whatever the loss.

    Parameters
    ----------
    trees : int
    column_share : float
        The share of the columns in which each split tries a random threshold.
    omit : list of coders
        Behind a Treatment, those whose columns it leaves out.
    """

    averages = False
    most_rows = 40_000

    def __init__(
        self, trees: int = 60, column_share: float = 0.5, *, omit: Sequence[str] = ()
    ) -> None:
        self.trees = trees
        self.column_share = column_share
        self.omit = omit

    def _grow(self, X: Matrix, objective: Objective, seed: int, coders: np.ndarray) -> StagedFit:
        from sklearn.tree import ExtraTreeRegressor  # slow to import

        kept = np.arange(X.shape[1])
        if len(kept) > MOST_COLUMNS:
            kept = strongest(gains(X, objective, seed), MOST_COLUMNS)
        values = dense(X[:, kept])
        fill = filled(values, 0).sum(axis=0) / np.maximum((~np.isnan(values)).sum(axis=0), 1)
        values = np.asfortranarray(filled(values, fill).clip(-1e38, 1e38), np.float32)
        response, weight, output = _problem(objective)
        tree = partial(
            ExtraTreeRegressor,
            max_features=max(self.column_share, min(2 / len(kept), 1.0)),
            min_samples_split=SPLIT_ROWS[-1],
            max_leaf_nodes=MOST_LEAVES if len(values) > 1.5 * MOST_LEAVES else None,
        )
        seeds = np.random.default_rng(seed).integers(2**31, size=self.trees).tolist()
        grow = cache(partial(_grown, tree, values, response, weight))
        return ForestFit(grow, seeds, {"columns": kept, "fill": fill, **output})


def _grown(tree: Any, X: np.ndarray, y: np.ndarray, weight: np.ndarray, seed: int) -> Any:
    return tree(random_state=seed).fit(X, y, weight, check_input=False).tree_


def _problem(objective: Objective) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """What the trees average, its weights, and the fields that turn that average into a score."""
    loss, y, weight = objective.loss, objective.y, objective.weight
    width = y.shape[1]
    if objective.has_base:  # one Newton step from the base
        response, curvature = loss.working(y, loss.inverse(objective.start))
        response = response / objective.unit
        response = response.clip(-4, 4) if width > 1 or loss.log_link else response
        weight, factor = weight * curvature.mean(axis=1), objective.unit * (1 - 1 / width or 1)
        centre = np.zeros(width)
    else:
        centre = loss.inverse(objective.intercept)
        size = np.abs(y - centre).mean() or 1.0
        response = (y - centre) / size
        factor = size * (0.99 if width > 1 or loss.log_link else 1)  # so that no mean is 0
    loadings = factor * (np.array([[-1.0, 1.0]]) if width == 2 else np.eye(width))
    output = {"intercept": centre, "loadings": loadings}
    # Rounding removes the last bits, which depend on y's unit and could decide a tie of splits.
    response = target_columns(response).astype(np.float32).astype(float)
    return response, weight, output | {"loss": None if objective.has_base else loss}


def _joined(trees: list[Any]) -> dict[str, Any]:
    """scikit-learn's trees as the fields of one array of nodes."""
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    children = [
        np.where(tree.feature < 0, -1, root + np.array([tree.children_left, tree.children_right]))
        for root, tree in zip(roots, trees, strict=True)
    ]
    return {
        "roots": roots,
        "feature": np.concatenate([tree.feature for tree in trees]).astype(np.int8),
        "threshold": np.concatenate([tree.threshold for tree in trees]).astype(np.float32),
        "children": np.hstack(children).T.astype(np.int32, order="C"),
        "values": np.concatenate([_shrunk_means(tree) for tree in trees]).astype(np.float32),
    }


def _shrunk_means(tree: Any) -> np.ndarray:
    """Each node's mean, with its parent's counted as half a row."""
    means, rows = tree.value[:, :, 0], tree.n_node_samples[:, None]
    splits, parent = np.flatnonzero(tree.feature >= 0), np.zeros(tree.node_count, int)
    parent[tree.children_left[splits]] = parent[tree.children_right[splits]] = splits
    return (rows * means + 0.5 * means[parent]) / (rows + 0.5)


@dataclass(frozen=True)
class RandomTrees:
    """A fitted forest. The score is the link of `intercept + (the trees' mean) @ loadings`."""

    columns: np.ndarray  # the positions in X that `feature` counts
    fill: np.ndarray  # for their missing values
    roots: np.ndarray
    feature: np.ndarray  # for each node; negative at a leaf
    threshold: np.ndarray
    children: np.ndarray  # (nodes, 2): for values up to the threshold, and for those above it
    values: np.ndarray  # (nodes, outputs)
    intercept: np.ndarray
    loadings: np.ndarray
    loss: Loss | None  # None if there is no link to apply

    def __call__(self, X: Matrix) -> np.ndarray:
        totals = leaf_totals(filled(dense(X[:, self.columns]), self.fill), self)
        mean = self.intercept + totals @ (self.loadings / len(self.roots))
        return mean if self.loss is None else self.loss.link(mean)

    def pruned(self, splits: np.ndarray) -> Self:
        """The forest with only these nodes' splits, which must include their ancestors'."""
        splits = splits & (self.feature >= 0)
        kept = np.zeros(len(splits), bool)
        kept[self.roots] = kept[self.children[splits]] = True
        position = (np.cumsum(kept) - 1).astype(np.int32)
        return replace(
            self,
            roots=position[self.roots],
            feature=np.where(splits, self.feature, np.int8(-1))[kept],
            threshold=self.threshold[kept],
            children=np.where(splits[:, None], position[self.children], np.int32(-1))[kept],
            values=np.where(splits[:, None], np.float32(0), self.values)[kept],
        )


@singledispatch
def leaf_totals(X: np.ndarray, forest: RandomTrees) -> np.ndarray:
    """Sum each row's leaf values. All trees descend together, a level at a time."""
    totals, trees = [], len(forest.roots)
    for rows in blocks(len(X)):
        block = X[rows]
        cells, node = block.ravel(), np.repeat(forest.roots, len(block))
        row_start = np.tile(np.arange(len(block)) * X.shape[1], trees)
        moving = np.flatnonzero(forest.feature[node] >= 0)
        while len(moving):
            at = node[moving]
            above = cells[row_start[moving] + forest.feature[at]] > forest.threshold[at]
            node[moving] = at = forest.children.ravel()[2 * at + above]
            moving = moving[forest.feature[at] >= 0]
        leaves = forest.values[node].reshape(trees, len(block), forest.values.shape[1])
        totals.append(leaves.sum(axis=0, dtype=float))
    return np.concatenate(totals)


class ForestFit(StagedFit):
    """Fully grown trees, which each round prunes less."""

    patience = 1, 1
    default_rounds = 3

    def __init__(self, grow: Callable[[int], Any], seeds: list[int], fields: dict) -> None:
        self.grow, self.seeds, self.fields = grow, seeds, fields
        self.pruned: dict[int, RandomTrees] = {}

    @cached_property
    def grown(self) -> tuple[RandomTrees, np.ndarray]:
        """The whole forest, and the number of rows in each of its nodes."""
        trees = [self.grow(seed) for seed in self.seeds]
        rows = np.concatenate([tree.n_node_samples for tree in trees])
        return RandomTrees(**_joined(trees), **self.fields), rows

    def trial(self, X: Table, sample: Sample, base: np.ndarray | None = None) -> Trial:
        """With a third of the trees, which is enough to choose their depth and their weight."""
        fewer = ForestFit(self.grow, self.seeds[: -(-len(self.seeds) // 3)], self.fields)
        fewer.columns, fewer.rows = self.columns, self.rows
        fewer.default_rounds = self.default_rounds
        return StagedFit.trial(fewer, X, sample, base)

    def train_until(self, rounds: int) -> int:
        return min(rounds, len(SPLIT_ROWS))

    def staged_scores(self, X: Matrix) -> Iterator[tuple[int, np.ndarray]]:
        for rounds in range(1, len(SPLIT_ROWS) + 1):
            yield rounds, self.scorer(rounds)(X)

    def scorer(self, rounds: int) -> RandomTrees:
        if rounds not in self.pruned:
            forest, rows = self.grown
            self.pruned[rounds] = forest.pruned(rows >= SPLIT_ROWS[rounds - 1])
        return self.pruned[rounds]
