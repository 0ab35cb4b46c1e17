"""Multiple imputation of the old rows' new columns, given their outcomes.

An old row's y says something about the z that it lacks. Each old row takes donors among the new
rows, and draws the z of one, with odds in proportion to the likelihood of its own y. That is one
step of stochastic EM. Learners then fit what the trunk leaves, as if no column were late.

The likelihood is learned from the new rows' outcomes, so each fold makes an imputation of its own.
The fitted part keeps no donor.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from nestfit.boosting import surprise
from nestfit.boosting.setup import IMPUTED, Setup
from nestfit.boosting.surprise import Surprise, Trunk
from nestfit.data.floats import ratio
from nestfit.data.sample import Sample
from nestfit.data.tables import Table, random_rows
from nestfit.engine.planned import Crossed
from nestfit.engine.scope import Scope
from nestfit.exceptions import TooFewRowsError
from nestfit.folds.rows import Rows
from nestfit.models.layers import dense
from nestfit.models.libraries import MEMBERS, Size
from nestfit.models.staged import Model, numbers

DONORS = 12
CANDIDATES = 8  # random new rows, of which the nearest in E[z | x] is a donor
EM_STEPS = 8  # for the likelihood's dispersion
NEW_WEIGHT = 3.0  # of a row whose z is real, against one whose z is drawn
MOST_OLD = 20_000  # rows that are completed. The trunk has learned from the others


def fit_imputed(setup: Setup, scope: Scope, trunk: Trunk) -> Crossed:
    """Plan learners on the completed old rows and the new rows. `scope` has folds of the new."""
    learners, all_old = surprise.branch_learners(setup, scope), scope.weighted_rows - setup.new
    chosen = all_old.where(np.isin(all_old.index, random_rows(all_old.index, MOST_OLD, scope.seed)))

    def completed(fold: Scope) -> Crossed:
        given, t = fold.columns(), trunk(fold)
        made = surprise.surprises(fold, setup, trunk)
        new, old = made.rows & fold.weighted_rows, given.rows & t.rows & chosen
        if not (len(new) and len(old)):
            raise TooFewRowsError("An imputation needs both old and new rows")
        branch = fold.reading(lambda own: made.of(own.rows)).offset(t.of(new))
        models = [branch.fit(name, each).model for name, each in learners.items()]
        likelihood = fold.compute(Likelihood, models, t.on(old), fold.sample_of(old))
        donors = fold.compute(Donors.of, given.on(new), made.fit.operator)
        rows = old | new
        table = fold.compute(impute, given.on(rows), rows, old, donors, likelihood, fold.seed)
        completed = Crossed(given.fit, rows, table)
        wide = fold.join(fold.compute(WithSurprise, made.fit.operator), completed, t.of(rows))
        return replace(wide, fit=replace(wide.fit, design=made.fit.design))

    imputed = surprise.treated(scope).reading(completed).offset(trunk)
    factors = scope.compute(_weight_factors, imputed.rows, setup.new)
    size = Size(len(chosen | scope.rows & setup.new), scope.sample.outcome.width)
    members = {name: MEMBERS[name](size) for name in ("forest", "muon_network")}
    return surprise.mean_of(imputed.weighted(factors, imputed.rows), IMPUTED, members)


def _weight_factors(rows: Rows, new: Rows) -> np.ndarray:
    return np.where(new.mask[rows.mask], NEW_WEIGHT, 1)


@dataclass(frozen=True)
class WithSurprise:
    """Adds z - E[z | x] and the trunk's score to a treated table."""

    surprise: Surprise

    def __call__(self, X: Table, trunk: np.ndarray) -> np.ndarray:
        X = dense(numbers(X))
        return np.hstack([X, self.surprise(X, trunk)[:, len(self.surprise.late) :]])


@dataclass(frozen=True)
class Donors:
    """The new rows, as sources of z."""

    surprise: Surprise
    z: np.ndarray
    expected: np.ndarray

    @classmethod
    def of(cls, X: Table, made: Surprise) -> "Donors":
        X = dense(numbers(X))
        return cls(made, X[:, made.late], made.expected(X))

    def offer(self, expected: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw a z for each of the rows with these expected z, by predictive mean matching.

        It has the donor's levels and, of a quantity, the expected value plus the donor's surprise.
        """
        z, spread = self.z, self.z.std(axis=0)
        own, wanted = ratio(self.expected, spread), ratio(expected, spread)
        candidates = rng.integers(len(own), size=(CANDIDATES, len(wanted)))
        distances = [((own[each] - wanted) ** 2).sum(axis=1) for each in candidates]
        donors = candidates[np.argmin(distances, axis=0), np.arange(len(wanted))]
        moved = np.clip(expected + (z - self.expected)[donors], z.min(axis=0), z.max(axis=0))
        return np.where(self.surprise.is_discrete, z[donors], moved)


@dataclass(frozen=True)
class Likelihood:
    """The likelihood of the old rows' y, under t(x) + b(x, z) - the donors' mean of b(x, z).

    So the trunk t gives each row its level, which also absorbs any drift, and the offset branch b
    only says what sets one donor apart from another.
    """

    branch: list[Model]  # whose mean is b
    trunk: np.ndarray
    sample: Sample

    def posterior(self, candidates: Iterable[np.ndarray]) -> np.ndarray:
        """Return each donor's probability, for each old row, given b's columns for each donor."""
        loss, y = self.sample.outcome.loss, self.sample.outcome.matrix
        added = [np.mean([each.score(X) for each in self.branch], axis=0) for X in candidates]
        scores = loss.link(self.trunk) + np.stack(added)
        mean = np.mean([loss.inverse(score) for score in scores], axis=0)
        scores += loss.link(self.trunk) - loss.link(mean)
        losses = np.stack([loss.of(y, loss.inverse(score)) for score in scores])
        # A larger weight makes an average, such as a rate, more precise.
        weight = self.sample.weight_or_ones
        losses *= weight / weight.mean() if loss.log_link else 1
        posterior = np.full(losses.shape, 1 / len(losses))
        for _ in range(EM_STEPS):
            mean_loss = np.average((posterior * losses).sum(axis=0), weights=weight > 0)
            posterior = special.softmax(-losses / (loss.dispersion(mean_loss)[0] or 1), axis=0)
        return posterior


def impute(
    X: Table, rows: Rows, old: Rows, donors: Donors, likelihood: Likelihood, seed: int
) -> np.ndarray:
    """Return the treated table of these rows, with a z for every old one."""
    X, is_old, made = dense(numbers(X)).copy(), old.mask[rows.mask], donors.surprise
    rng = np.random.default_rng([seed, int(rows.index.sum())])  # other draws in each fold
    expected = made.expected(X[is_old])
    offered = np.stack([donors.offer(expected, rng) for _ in range(DONORS)])
    posterior = likelihood.posterior(made.columns(z, expected, likelihood.trunk) for z in offered)
    drawn = (posterior.cumsum(axis=0)[:-1] < rng.random(len(old))).sum(axis=0)
    X[np.ix_(is_old, made.late)] = offered[drawn, np.arange(len(old))]
    return X
