import numpy as np
import pytest
from sklearn.linear_model import PoissonRegressor, Ridge
from support import LIBRARIES, numeric_table, with_eras

import nestfit as nf

X, Y = numeric_table(6000)
N = 2000


def coverage(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


@pytest.mark.filterwarnings("ignore::nestfit.SimplerModelWarning")
@pytest.mark.parametrize(
    ("old", "options"),
    [(0.6, {}), (0.997, {}), (0.6, {"method": "offset"}), (0.6, {"combine": "average"})],
)
def test_rows_with_and_without_the_new_column_are_covered(old, options):
    model = nf.DatasetBoostRegressor(Ridge(), Ridge(), **options).fit(with_eras(X[:N], old), Y[:N])
    for test in (X[N:], X[N:].assign(late=np.nan)):
        assert coverage(model, test, Y[N:]) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("library", LIBRARIES)
def test_each_era_that_a_row_lacks_widens_its_interval(library):
    convert, y = LIBRARIES[library], Y + 2 * X["b"].to_numpy()
    hidden = with_eras(X[:N], 0.6).assign(b=X["b"].mask(X.index < 600))
    model = nf.DatasetBoostRegressor(Ridge(), Ridge(), method="offset").fit(convert(hidden), y[:N])
    tests = X[N:], X[N:].assign(late=np.nan), X[N:].assign(late=np.nan, b=np.nan)
    for test in tests:
        assert coverage(model, convert(test), y[N:]) == pytest.approx(0.9, abs=0.03)
    widths = [np.diff(model.predict_interval(convert(test))).mean() for test in tests]
    assert np.divide(widths, 2 * 1.645) == pytest.approx(np.sqrt([1, 2, 4.25]), rel=0.1)


def test_a_row_that_lacks_one_new_column_is_no_worse_off_than_one_that_lacks_all():
    table = X.assign(a=X["a"] + X["b"] / 10, b=X["a"])  # a late column that an old one nearly has
    y = Y + 4 * table["b"].to_numpy()
    hidden = with_eras(table[:N]).assign(b=table["b"].mask(X.index < N / 2))
    model = nf.DatasetBoostRegressor(Ridge(), Ridge()).fit(hidden, y[:N])
    partial = table[N:].assign(b=np.nan)
    np.testing.assert_allclose(model.predict(partial), model.predict(partial.assign(late=np.nan)))
    assert coverage(model, partial, y[N:]) == pytest.approx(0.9, abs=0.03)


def test_a_date_without_a_trend_does_not_widen_them():
    table = X[:N].assign(day=np.arange(N))
    model = nf.DatasetBoostRegressor(Ridge(), Ridge())
    model.fit(with_eras(table[:1000], 0.8), Y[:1000], time="day")
    assert np.diff(model.predict_interval(table[1000:])).mean() < 1.3 * 2 * 1.645


def test_counts_with_exposure():
    rng = np.random.default_rng(0)
    table = X.assign(years=rng.uniform(5, 50, len(X)))
    y = rng.poisson(table["years"] * np.exp(X["a"] / 2 + X["late"] / 2))
    glm = PoissonRegressor(alpha=1e-4)
    model = nf.DatasetBoostRegressor(glm, glm, exposure="years").fit(with_eras(table[:N]), y[:N])
    for test in (table[N:], table[N:].assign(late=np.nan)):
        assert coverage(model, test, y[N:]) == pytest.approx(0.9, abs=0.03)


def test_the_published_recipe_holds_out_no_rows():
    model = nf.DatasetBoostRegressor(Ridge(), Ridge(), learning_rate=0.25, combine="average")
    with pytest.raises(ValueError, match='Leave one of them at "auto"'):
        model.fit(with_eras(X[:200]), Y[:200]).predict_interval(X[:2])
