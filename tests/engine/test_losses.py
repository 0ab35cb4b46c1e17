"""Losses and exposure, as they pass through composites."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMRegressor
from sklearn.base import RegressorMixin, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import GammaRegressor, PoissonRegressor, QuantileRegressor, Ridge
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler as Scaler
from support import assert_one_rule, numeric_table

import nestfit as nf
from nestfit.engine.composite import AloneClassifier
from nestfit.losses import read_loss

LOSSES = ["squared_error", "absolute_error", "poisson", "gamma", nf.Tweedie(1.5), nf.Quantile(0.9)]


def claims(n=600, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.normal(size=n), "years": rng.uniform(0.1, 5, n)})
    area = rng.integers(15, size=n)
    y = rng.poisson(np.exp(X["age"] + np.sin(area) - 1) * X["years"])
    return X.assign(area=area.astype(str)), y


@pytest.mark.parametrize("given", LOSSES, ids=str)
def test_each_loss_has_its_slope_and_its_best_constant(given):
    loss, rng = read_loss(given), np.random.default_rng(0)
    y, p = rng.gamma(2, size=(2, 500, 1))
    step = (loss.of(y, p + 1e-7) - loss.of(y, p)) / 1e-7
    np.testing.assert_allclose(loss.slope(y, p)[:, 0], step, rtol=1e-3, atol=1e-4)
    best = loss.constant(y, None)
    total = [loss.of(y, 0 * y + best * shift).sum() for shift in (0.95, 1, 1.05)]
    assert np.argmin(total) == 1


def test_losses_equal_scikit_learns():
    y, p = np.random.default_rng(0).gamma(2, size=(2, 50, 1))
    for power in (1, 1.3, 2):
        expected = mean_tweedie_deviance(y, p, power=power)
        assert nf.Tweedie(power).of(y, p).mean() == pytest.approx(expected)
    assert nf.Quantile(0.9).of(y, p).mean() == pytest.approx(mean_pinball_loss(y, p, alpha=0.9))


@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_the_one_rule_holds_for_each_loss(loss):
    X, _ = claims(200)
    y, labels = np.random.default_rng(0).normal(size=200), np.arange(200) % 4
    stack = nf.SuperLearnerRegressor([Ridge(), nf.BoosterRegressor()], loss=loss, exposure="years")
    model = nf.chain(nf.Treatment(["clean", "impact"]), stack)
    assert_one_rule(
        lambda y: nf.cross_frame(model, X, np.exp(y / 3), cv=labels).frame, y, labels, 1
    )


def test_a_stack_of_quantile_members_predicts_that_quantile():
    X, y = numeric_table(3000)
    options = {"objective": "quantile", "alpha": 0.9, "n_estimators": 30, "verbose": -1}
    members = [LGBMRegressor(num_leaves=leaves, **options) for leaves in (4, 8)]
    stack = nf.SuperLearnerRegressor(members).fit(X[:1000], y[:1000])
    assert np.mean(y[1000:] <= stack.predict(X[1000:])) == pytest.approx(0.9, abs=0.025)
    assert "pinball" in stack.scores_


def test_a_stack_with_a_poisson_member_stays_positive():
    X, y = claims()
    stack = nf.SuperLearnerRegressor([PoissonRegressor(), Ridge()]).fit(X[["age"]], y)
    assert stack.predict(X[["age"]] - 3).min() > 0
    assert "poisson_deviance" in stack.scores_


class Mean(RegressorMixin, nf.Composite):
    def __init__(self, first, second):
        self.first, self.second = first, second

    def plan(self, scope):
        return scope.average([scope.fit("first", self.first), scope.fit("second", self.second)])


HIGH = QuantileRegressor(quantile=0.9, alpha=0)


@pytest.mark.parametrize(
    ("stack", "forward"),
    [
        (nf.SuperLearnerRegressor([Ridge()], loss=nf.Quantile(0.9)), True),
        (nf.SuperLearnerRegressor([Ridge()], blender=HIGH), False),
        (nf.SuperLearnerRegressor([TransformedTargetRegressor(HIGH, transformer=Scaler())]), False),
        (nf.SuperLearnerRegressor([Mean(HIGH, HIGH)]), False),
    ],
)
def test_every_way_to_ask_for_a_quantile_gives_it(stack, forward):
    X, y = numeric_table(2400)
    stack.fit(X[:400], y[:400], time=X.index[:400] if forward else None)
    assert np.mean(y[400:] <= stack.predict(X[400:])) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize(
    "options",
    [
        {"members": [HIGH], "blender": "nnls"},
        {"members": [HIGH], "blender": Ridge()},
        {"members": [HIGH], "blender": Ridge(), "loss": nf.Quantile(0.9)},
        {"members": [Ridge()], "blender": "convex", "loss": nf.Quantile(0.9)},
    ],
)
def test_a_blender_that_cannot_give_the_quantile_is_refused(options):
    with pytest.raises(ValueError, match=r"the 0\.9 quantile.*the mean"):
        nf.SuperLearnerRegressor(**options).fit(*numeric_table())


@pytest.mark.parametrize("blender", ["auto", "convex", "nnls", "greedy", "best"])
def test_no_blender_predicts_a_negative_count(blender):
    X, y = claims()
    stack = nf.SuperLearnerRegressor([Ridge()], loss="poisson", blender=blender)
    assert stack.fit(X[["age"]], y, time=X.index).predict(X[["age"]] - 9).min() > 0


@pytest.mark.filterwarnings("ignore::nestfit.RareClassWarning")
@pytest.mark.parametrize(("rows", "events"), [(200, 2), (1000, 5)])
@pytest.mark.parametrize(
    "model",
    [
        nf.SuperLearnerRegressor(loss="poisson"),
        nf.SuperLearnerRegressor("fast", loss=nf.Tweedie(1.5)),
        nf.SuperLearnerClassifier("fast"),
        nf.BoosterRegressor(loss="poisson"),
        nf.BoosterRegressor(loss=nf.Tweedie(1.5)),
        nf.BoosterClassifier(),
    ],
    ids=str,
)
def test_a_few_events_keep_their_level(model, rows, events):
    X, y = np.random.default_rng(1).normal(size=(3000, 4)), 1 * (np.arange(rows) < events)
    model.fit(X[:rows], y)
    predicted = model.predict_proba(X)[:, 1] if is_classifier(model) else model.predict(X)
    assert predicted[:rows].sum() == pytest.approx(events, rel=0.05)
    assert predicted[rows:].mean() == pytest.approx(y.mean(), rel=0.05)


def test_one_claim_more_or_less_in_the_new_rows_does_not_set_a_boosted_models_level():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 3)), columns=["a", "b", "late"])
    y, stack = 1 * X.index.isin([1, 2, 3, 4, 999]), nf.SuperLearnerRegressor("fast", cv=3)
    model = nf.DatasetBoostRegressor(stack, loss="poisson").fit(X.assign(late=X["late"][600:]), y)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.2)  # the new rows have half


def test_a_few_events_that_a_column_explains_are_still_learned():
    X = np.random.default_rng(1).normal(size=(2000, 4))
    y = 1 * (X[:, 0] > np.sort(X[:1000, 0])[-9])
    predicted = nf.SuperLearnerRegressor("fast", loss="poisson").fit(X[:1000], y[:1000]).predict(X)
    assert predicted[1000:][y[1000:] > 0].mean() > 20 * y.mean()


@pytest.mark.parametrize("loss", ["gamma", "poisson", nf.Tweedie(1.5)], ids=str)
def test_the_unit_of_y_changes_no_prediction_or_interval(loss):
    X, _ = numeric_table(200)
    y, found = np.random.default_rng(0).gamma(3, np.exp(X["a"])), []
    for unit in (1, 1e-12, 1e15):
        stack = nf.SuperLearnerRegressor([Ridge(), nf.BoosterRegressor()], loss=loss, cv=3)
        stack.fit(X, y * unit)
        found.append(np.c_[stack.predict(X), stack.predict_interval(X)] / unit)
    np.testing.assert_allclose(found[1:], [found[0]] * 2, rtol=1e-3)


@pytest.mark.parametrize(
    "model",
    [
        lambda **loss: nf.SuperLearnerRegressor("fast", exposure="years", **loss),
        lambda **loss: nf.BoosterRegressor(exposure="years", **loss),
        lambda **loss: nf.chain(nf.Treatment(exposure="years"), nf.BoosterRegressor(**loss)),
        lambda **loss: nf.chain(
            nf.Treatment(), nf.SuperLearnerRegressor([Ridge()], exposure="years", **loss)
        ),
    ],
)
def test_an_exposure_implies_poisson_unless_y_is_negative(model):
    X, y = claims(200)
    for outcome, loss in [(y, "poisson"), (y - 1, "squared_error")]:
        expected = model(loss=loss).fit(X, outcome).predict(X)
        np.testing.assert_array_equal(model().fit(X, outcome).predict(X), expected)


def test_a_report_and_a_treatment_follow_the_loss_that_an_exposure_implies():
    X, y = claims(200)
    report = nf.evaluate(nf.BoosterRegressor(exposure="years"), X, y, cv=2)
    assert report.table["metric"][0] == "poisson_deviance"
    implied, named = (nf.Treatment(exposure="years", loss=loss) for loss in ("auto", "poisson"))
    pd.testing.assert_frame_equal(implied.fit_transform(X, y), named.fit_transform(X, y))


def test_a_treatments_loss_holds_for_a_last_step_that_leaves_it_open():
    X, y = claims()
    model = nf.chain(nf.Treatment(loss="poisson"), ("stack", nf.SuperLearnerRegressor("fast")))
    assert "poisson_deviance" in model.fit(X, y)["stack"].scores_


def test_an_exposure_is_never_dropped():
    X, y = claims()
    coded, booster = nf.Treatment(exposure="years"), nf.BoosterRegressor(exposure="years")
    for model, message in [
        (make_pipeline(coded, PoissonRegressor()), "inside a Pipeline"),
        (nf.chain(nf.Treatment(), GridSearchCV(booster, {})), "inside a GridSearchCV"),
        (nf.chain(coded, nf.BoosterRegressor(exposure="age")), "one exposure"),
        (nf.BoosterRegressor(exposure=X["years"]), "must name a column"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            nf.fit_model(model, X, y)
    search = GridSearchCV(nf.chain(coded, PoissonRegressor()), {}, cv=2)
    constant = nf.evaluate(search, X, y, cv=2).models["constant"].predict(X)
    np.testing.assert_allclose(constant, X["years"] * y.sum() / X["years"].sum())


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_rows_without_exposure_need_no_amount():
    X, y = numeric_table()
    X["claims"] = X.index % 3
    stack = nf.SuperLearnerRegressor([GammaRegressor()], exposure="claims")
    predicted = stack.fit(X, np.exp(y) * X["claims"]).predict(X)
    np.testing.assert_array_equal(predicted > 0, X["claims"] > 0)


def test_a_row_without_weight_may_lack_its_exposure():
    X, y = claims(120)
    weight = np.arange(120) >= 3
    gaps = X.assign(years=X["years"].where(weight))
    stack = nf.SuperLearnerRegressor(
        [nf.chain(nf.Treatment(), PoissonRegressor())], exposure="years"
    )
    expected = stack.fit(X, y, sample_weight=weight).predict_interval(X)
    np.testing.assert_allclose(
        stack.fit(gaps, y, sample_weight=weight).predict_interval(X), expected
    )
    with pytest.raises(ValueError, match="exposure 'years' is missing"):
        stack.fit(gaps, y, sample_weight=np.arange(120) >= 2)


def test_members_that_predict_different_things_are_named():
    members = {"mean": Ridge(), "high": QuantileRegressor(quantile=0.9)}
    with pytest.raises(ValueError, match=r"'mean' predicts the mean; 'high' predicts the 0\.9 q"):
        nf.SuperLearnerRegressor(members).fit(*numeric_table())


@pytest.mark.parametrize(
    "model",
    [
        lambda **exposure: nf.chain(
            nf.Treatment(), nf.SuperLearnerRegressor([PoissonRegressor()], **exposure)
        ),
        lambda **exposure: nf.chain(nf.Treatment(**exposure), PoissonRegressor()),
        lambda **exposure: nf.SuperLearnerRegressor("fast", loss="poisson", cv=3, **exposure),
    ],
)
def test_exposure_is_the_rate_with_exposure_as_its_weight(model):
    X, y = claims(300)
    exposed, others = model(exposure="years").fit(X, y), X.drop(columns="years")
    rate = model().fit(others, y / X["years"], X["years"]).predict(others)
    np.testing.assert_allclose(exposed.predict(X), rate * X["years"], rtol=1e-6)
    doubled = pl.from_pandas(X.assign(years=2 * X["years"]))
    np.testing.assert_allclose(exposed.predict(doubled), 2 * exposed.predict(X))


def test_a_report_scores_members_and_the_constant_with_exposure():
    X, y = claims()
    stack = nf.SuperLearnerRegressor({"glm": PoissonRegressor()}, exposure="years")
    report = nf.evaluate({"s": stack}, X[["years", "age"]], y)
    for name in ("s", "s/glm", "constant"):
        assert report.predictions[name].sum() == pytest.approx(y.sum(), rel=0.05)
        assert report.models[name].predict(X).sum() == pytest.approx(y.sum(), rel=0.05)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nf.SuperLearnerRegressor([Ridge()], loss="poisson"), "negative in 2 of 120.*poisson"),
        (nf.SuperLearnerRegressor([GammaRegressor()]), "0 or less in 3 of 120.*gamma"),
        (nf.SuperLearnerRegressor(loss="huber"), "loss must be one of"),
        (nf.SuperLearnerRegressor(exposure="years"), "exposure names columns that X lacks"),
        (nf.SuperLearnerRegressor(exposure="a"), "'a' is negative"),
        (AloneClassifier(Ridge(), loss="poisson"), "for quantities"),
    ],
)
def test_bad_losses_and_exposures(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(numeric_table()[0], [-1, -1, 0] + [1, 2, 3] * 39)
