"""The default learners, through the protocol that the engine calls."""

import pickle

import numpy as np
import pytest
from scipy import sparse

from nestfit.data.outcome import Outcome
from nestfit.data.sample import Sample
from nestfit.losses import LOG_LOSS, SQUARED_ERROR, AbsoluteError, Quantile, Tweedie
from nestfit.models.crosses import CrossedTrees
from nestfit.models.forest import ExtraTrees
from nestfit.models.glm import Kernel, Lasso, Linear
from nestfit.models.network import Network, orthogonalized
from nestfit.models.trees import Trees

each_learner = pytest.mark.parametrize(
    "learner",
    [
        Trees(0.2),
        Linear(4),
        Network((16,), pieces=4),
        Network((16,), optimizer="muon", pieces=4, relevance=0.25),
        Kernel(50),
        Lasso(4),
        CrossedTrees(0.2),
        ExtraTrees(20),
    ],
    ids=["trees", "linear", "network", "muon", "kernel", "lasso", "crossed trees", "forest"],
)
LOSSES = [SQUARED_ERROR, AbsoluteError(), Quantile(0.9), Tweedie(1), Tweedie(1.5), Tweedie(2), 2, 3]
TRAIN, HELD, OTHER = np.split(np.arange(900), [400, 650])


def problem(loss=SQUARED_ERROR):
    """A number in place of the loss is a count of classes."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 3))
    y = rng.gamma(8, np.exp(0.6 * X[:, 0]) / 8)
    if isinstance(loss, int):
        codes = np.digitize(y, [1.0, 1.6][: loss - 1])
        return X, Sample(900, Outcome(codes, np.arange(loss)))
    return X, Sample(900, Outcome(y, stated=loss))


def fitted(learner, X, sample, base=None):
    train, held = (None, None) if base is None else (base[TRAIN], base[HELD])
    growth = learner.start(X[TRAIN], sample.take(TRAIN), 0, train)
    return growth.stopped_on(X[HELD], sample.take(HELD), held)


@each_learner
@pytest.mark.parametrize("kind", LOSSES, ids=str)
def test_it_follows_the_loss_with_or_without_a_base(learner, kind):
    if isinstance(learner, ExtraTrees) and isinstance(kind, Quantile):
        pytest.skip("A forest estimates the mean, which a stack's blend then moves.")
    X, sample = problem(kind)
    loss, y = sample.outcome.loss, sample.outcome.matrix[OTHER]
    constant = np.tile(loss.constant(y, None), (900, 1))
    base = loss.link(constant) + 0.3 * X[:, 1:2] * np.arange(1, y.shape[1] + 1)
    for offset in (None, base):
        score = fitted(learner, X, sample, offset).score(X) + (0 if offset is None else offset)
        prediction = loss.inverse(score[OTHER])
        assert loss.of(y, prediction).mean() < 0.8 * loss.of(y, constant[OTHER]).mean()
        if isinstance(loss, Quantile):
            assert (y <= prediction).mean() == pytest.approx(loss.level, abs=0.08)


@each_learner
def test_one_stop_does_not_change_another(learner):
    X, sample = problem()
    noise = Sample(250, Outcome(np.linspace(0.9, 1.1, 250)))  # which stops at once
    stops = [(X[HELD], sample.take(HELD)), (X[OTHER], noise)]
    scores = []
    for order in (stops, stops[::-1]):
        growth = learner.start(X[TRAIN], sample.take(TRAIN), 0)
        models = [growth.stopped_on(*rows) for rows in order]
        scores.append([model.score(X) for model in models])
    assert models[0].rounds < models[1].rounds
    np.testing.assert_array_equal(scores[0], scores[1][::-1])
    if isinstance(learner, ExtraTrees):  # whose trials have a third of the trees
        learner = ExtraTrees(7)
    again = learner.start(X[TRAIN], sample.take(TRAIN), 0).model_at(models[1].rounds)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(again)).score(X), scores[0][0])


@each_learner
def test_the_scale_of_the_weights_changes_nothing(learner):
    X, sample = problem(2)
    weight = np.random.default_rng(1).integers(4, size=900) / 3
    small, large = (fitted(learner, X, sample.reweighted(weight * k)) for k in (1e-5, 700))
    np.testing.assert_array_equal(small.score(X), large.score(X))


@each_learner
def test_the_unit_of_y_changes_nothing(learner):
    X, sample = problem()
    tiny = Sample(900, Outcome(sample.outcome.values * 2.0**-70))
    expected = fitted(learner, X, sample).score(X)
    np.testing.assert_allclose(fitted(learner, X, tiny).score(X) * 2.0**70, expected, rtol=1e-6)


@each_learner
@pytest.mark.parametrize("row", [0, 899])
def test_a_far_value_or_a_nearly_constant_column_does_no_harm(learner, row):
    X, sample = problem()
    X[row, 0], X[5, 1], X[6, 1] = 1e12, np.nan, np.inf
    X[: OTHER[0], 2] *= 1e-8
    y = sample.outcome.matrix
    prediction = fitted(learner, X, sample).score(X)
    assert np.abs(prediction).max() < 1.5 * y.max()
    assert np.mean((prediction - y)[OTHER[:-1]] ** 2) < 0.5 * y[OTHER].var()


@each_learner
@pytest.mark.parametrize("kind", [SQUARED_ERROR, Quantile(0.9), Tweedie(1), 2, 3], ids=str)
@pytest.mark.parametrize("rows", [1, 3, 30])
def test_tiny_tables_and_an_outcome_of_one_value(learner, kind, rows):
    X, sample = problem(kind)
    y = sample.outcome
    same = Sample(900, Outcome(y.values * 0, y.classes, y.stated))
    for given in (sample, same):
        model = learner.start(X[:rows], given.take(slice(rows)), 0).model_at(None)
        prediction = y.loss.inverse(model.score(X))
        assert np.isfinite(prediction).all() and model.score(X[:0]).shape == (0, y.width)
    if y.loss == LOG_LOSS:
        assert (prediction.argmax(axis=1) == 0).all() and (prediction > 0).all()
    else:
        np.testing.assert_allclose(prediction, 0, atol=1e-6)


@each_learner
def test_sparse_tables_and_single_rows(learner):
    X, sample = problem()
    X = np.maximum(X, 0)
    expected = fitted(learner, X, sample).score(X)
    model = fitted(learner, sparse.csr_matrix(X), sample)
    np.testing.assert_allclose(model.score(sparse.csr_matrix(X)), expected, atol=1e-9)
    np.testing.assert_allclose(model.score(X[:1]), expected[:1], atol=1e-9)


def test_trees_split_levels_in_any_order():
    rng = np.random.default_rng(0)
    X = rng.integers(8, size=(900, 1)).astype(float)
    sample = Sample(900, Outcome(X[:, 0] % 2))
    model = Trees(1.0, 2).start(X, sample, 0, coders=["level"]).model_at(1)
    assert np.abs(model.score(X) - sample.outcome.matrix).max() < 0.1


def test_trees_take_a_first_missing_value_for_a_typical_one():
    X, sample = problem()
    model = fitted(Trees(0.2), X + 2000, sample)
    missing, typical = model.score(np.array([[np.nan, 2000, 2000], [2000, 2000, 2000]]))
    assert missing == pytest.approx(typical, abs=0.2)


def test_of_very_many_rows_a_learner_may_take_a_sample(monkeypatch):
    X, sample = problem()
    monkeypatch.setattr(Linear, "most_rows", 100)
    growth, y = Linear().start(X, sample, 0), sample.outcome.matrix
    assert len(growth.design) == 100
    assert np.mean((growth.model_at(None).score(X) - y) ** 2) < 0.6 * y.var()


@pytest.mark.parametrize("shape", [(40, 8), (8, 40)])
def test_a_step_of_muon_keeps_the_directions_and_evens_their_sizes(shape):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    step = left.T @ orthogonalized(left * np.geomspace(1, 10, 8) @ right) @ right.T
    np.testing.assert_allclose(step, np.diag(np.diag(step)), atol=1e-9)
    assert 0.6 < np.diag(step).min() < np.diag(step).max() < 1.3


def test_dropout_hides_categories_and_no_number():
    X, sample = problem(2)

    def scores(dropout, coder):
        network = Network((8,), dropout=dropout)
        return network.start(X, sample, 0, coders=[coder] * 3).model_at(2).score(X)

    np.testing.assert_array_equal(scores(0.5, "clean"), scores(0, "clean"))
    assert np.abs(scores(0.5, "impact") - scores(0, "impact")).max() > 0.01
