"""A library's second level: boosted trees that start from the blend, and learn what it leaves.

They read the members' predictions beside the table, so a member can count for more where it is
good. They are kept only if their gain on the folds is more than chance gives.
"""

from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from nestfit.data.sample import Sample
from nestfit.data.tables import Table
from nestfit.engine.graph import Task
from nestfit.engine.planned import Fit
from nestfit.engine.scope import Scope
from nestfit.learners.stopping import best_rounds
from nestfit.losses import target_columns
from nestfit.models.staged import Model, numbers
from nestfit.models.trees import Trees
from nestfit.stacking.blenders import Blend
from nestfit.stacking.level_one import LevelOne
from nestfit.treatment.treatment import Treatment

TREES = Trees(0.05, breadth=0.2, leaf_share=2, random_splits=True, max_rounds=300)
CODERS = ("clean", "rank", "impact", "text")  # of the table's columns that they read


@dataclass(frozen=True)
class SecondLevel:
    """Takes the members' predictions and then, if it has trees, the treated table."""

    blend: Blend
    columns: np.ndarray
    trees: Model | None

    @property
    def keeps(self) -> np.ndarray:
        return np.append(self.blend.keeps, self.trees is not None)

    @property
    def rounds(self) -> int:
        return self.trees.rounds if self.trees else 0

    def __call__(self, *inputs: Any) -> np.ndarray:
        if self.trees is None:
            return self.blend(*inputs)
        score, features = self.features(*inputs)
        return self.blend.loss.inverse(score + self.trees.score(features))

    def features(self, *inputs: Any) -> tuple[np.ndarray, np.ndarray]:
        """The blend's score, and that score beside each member's lead over it and the columns."""
        *predictions, X = inputs
        score = self.blend.loss.link(self.blend(*predictions))
        leads = [target_columns(own - score) for own in self.blend.scores(*predictions)]
        return score, np.hstack([target_columns(score), *leads, numbers(X)[:, self.columns]])


def blend_with_second_level(level_one: LevelOne, scope: Scope) -> tuple[Fit, Task, Task | int]:
    """Return the fit, its `Blend` and its rounds. `scope` has the folds and the treated columns."""
    plain, blend = level_one.blended("calibrated")
    rows, given, drops = level_one.rows, scope.columns(), level_one.drops_failures
    if not len(rows) or len(rows - given.rows):
        return plain, blend, 0
    folds = [(fold.rows.mask[rows.mask], held.mask[rows.mask]) for fold, held in scope.splits()]
    table = given.on(rows), given.fit.model, scope.sample_of(rows)
    learned = scope.compute(_learn, blend, level_one.predictions, *table, folds, scope.seed)
    operator, held_out = (scope.compute(itemgetter(k), learned) for k in range(2))
    inputs = [member.fit for member in level_one.members.values()]
    fit = scope.combine(operator, *inputs, given.fit, accepts_failures=drops)
    return fit.with_held_out(rows, held_out), blend, scope.compute(getattr, operator, "rounds")


def _learn(
    blend: Blend,
    predictions: list[Any],
    X: Table,
    treatment: Treatment,
    sample: Sample,
    folds: list[tuple[np.ndarray, np.ndarray]],
    seed: int,
) -> tuple[SecondLevel, np.ndarray]:
    """Return the second level, and its predictions for the rows that each fold holds out."""
    columns = np.flatnonzero(np.isin(list(treatment.coders_.values()), CODERS))
    plain = SecondLevel(blend, columns, None)
    used = [own for own, keep in zip(predictions, blend.keeps, strict=True) if keep]
    score, features = plain.features(*used, X)

    def rows_of(mask: np.ndarray) -> tuple[np.ndarray, Sample]:
        return features[mask], sample.take(np.flatnonzero(mask))

    folds = [each for each in folds if all(sample.weight_or_ones[mask].any() for mask in each)]
    trials = [
        TREES.start(*rows_of(train), seed, score[train]).trial(*rows_of(held), score[held])
        for train, held in folds
    ]
    rounds = best_rounds([trial.curve for trial in trials]) or 1
    if rounds == 1:
        return plain, blend(*used)
    trees, held_out = TREES.start(features, sample, seed, score).model_at(rounds), score.copy()
    for trial, (_, held) in zip(trials, folds, strict=True):
        held_out[held] = score[held] + trial.at(rounds).score(features[held])
    return SecondLevel(blend, columns, trees), blend.loss.inverse(held_out)
