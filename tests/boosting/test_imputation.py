import numpy as np
import pandas as pd
from saved_models import linear_library
from support import numeric_table, with_eras

import nestfit as nf
from nestfit.boosting.imputation import impute
from nestfit.boosting.surprise import Surprise
from nestfit.data.sample import read
from nestfit.engine.graph import needed_by
from nestfit.engine.runner import run

ROW = np.arange(300)
X, Y = numeric_table(300)


def completed_without(held, y):
    """The table that the imputed branch trains on when these rows are held out."""
    model = nf.DatasetBoostRegressor(cv=ROW % 3)
    scope = model._scope(with_eras(X, 0.6), y, groups=ROW % 30)
    tasks = [task for task in needed_by([scope.output(model).model]) if task.function is impute]
    (task,) = [task for task in tasks if not task.args[1].mask[held].any()]
    return run(scope.graph, task)


def test_an_imputation_follows_the_old_outcomes_and_none_that_is_held_out():
    held, y = ROW % 3 == 1, Y + 3 * X["late"].to_numpy()
    table = completed_without(held, y)
    np.testing.assert_array_equal(completed_without(held, y + 5 * held * ROW), table)
    late = X["late"].to_numpy()[~held]
    (drawn,) = table[:120, (table[120:] == late[120:, None]).all(axis=0)].T
    assert np.corrcoef(late[:120], drawn)[0, 1] > 0.5  # 0 without y


def test_the_imputed_part_estimates_the_quantile_that_is_asked_for():
    model, (table, y) = nf.DatasetBoostRegressor(loss=nf.Quantile(0.9), cv=2), numeric_table(200)
    with linear_library():
        losses = model.fit(with_eras(table, 0.6), y).summary_.set_index("part")["pinball"]
    assert losses["imputed"] < losses["trunk"]


def test_the_surprise_is_what_the_old_columns_do_not_predict():
    rng = np.random.default_rng(0)
    table, noise = pd.DataFrame(rng.normal(size=(900, 30))).add_prefix("x"), rng.normal(size=900)
    table["late"] = 2 * table["x0"] + 2 * table["x1"].abs() + noise
    treatment = nf.Treatment(["clean"]).fit(table)
    treated = treatment.transform(table)
    made = Surprise.fit(treated[:200], read(table[:200], noise[:200])[1], treatment, ["late"])
    z, surprise, trunk = made(treated[200:], np.ones((700, 1))).T
    np.testing.assert_array_equal([z, trunk], [table["late"][200:], np.ones(700)])
    assert np.mean((surprise - noise[200:]) ** 2) < 0.3  # 5.5 for z itself
