"""Control over the default: members by name, declared columns, constraints and a time limit."""

import io
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from support import Spy, numeric_table, raw_table, spied

import nestfit as nf
from nestfit.engine import runner
from nestfit.exceptions import NotExportable
from nestfit.models.libraries import LIBRARIES, MEMBERS, Size
from nestfit.stacking import time_limit
from nestfit.stacking.by_name import learners_named

X, Y = raw_table(80)


def treatments_in(node):
    models = [getattr(each.operator, "model", None) for each in node.walk()]
    return [model for model in models if isinstance(model, nf.Treatment)]


# Members by name


def test_members_by_name_are_the_library_s_own_behind_one_treatment():
    some = nf.SuperLearnerRegressor(["linear", "booster"], cv=2, blender="greedy").fit(X, Y)
    alone = nf.SuperLearnerRegressor({"line": "linear"}, cv=2).fit(X, Y)
    assert list(some.weights_) == ["linear", "booster"]
    assert len(treatments_in(some.node_)) == 1
    np.testing.assert_array_equal(some.oof_["linear"], alone.oof_["line"])


def test_beside_a_library_a_bare_learner_is_treated_and_a_pipeline_gets_the_raw_table():
    table = X.assign(a=X["a"].mask(X.index % 9 == 0))
    picked = make_pipeline(make_column_transformer(("passthrough", ["b"])), Spy())
    fits = spied()
    members = ["fast", Ridge(), ("picked", picked)]
    stack = nf.SuperLearnerRegressor(members, blender=Ridge(), cv=2).fit(table, Y)
    assert list(stack.members_) == [*LIBRARIES["fast"](Size(80, 1)), "ridge", "picked"]
    assert stack.scores_.set_index("member").iloc[:, 1]["ridge"] < 0.7 * Y.var()
    assert stack.members_["ridge"].score(table, Y) > 0.5
    assert {value for fit in fits for value in fit["X"][:, 0]} == set(X["b"])


def test_a_parameter_of_a_built_in_member_survives_cloning_and_can_be_unset():
    stack = nf.SuperLearnerRegressor()
    assert stack.get_params()["booster__learning_rate"] == "auto"
    assert stack.set_params(**stack.get_params()).member_params is None
    changed = clone(clone(stack).set_params(booster__learning_rate=0.05))
    assert changed.get_params()["booster__learning_rate"] == 0.05
    assert stack.member_params is None
    assert changed.set_params(booster__learning_rate="auto").member_params is None
    with pytest.raises(ValueError, match=r"'booster__rate'. Choose from.*booster__learning_rate"):
        stack.set_params(booster__rate=0.1)


def test_every_built_in_setting_is_a_value_that_a_user_may_give():
    size = Size(1_000, 1)
    for name, make in MEMBERS.items():
        own = make(size).get_params()
        found = learners_named({name: name}, size, {f"{name}__{key}": own[key] for key in own})
        assert found[name].get_params() == own


def test_a_search_reaches_built_in_members_and_your_own():
    stack = nf.SuperLearnerRegressor(["booster", Ridge()], cv=2, blender="best")
    grid = {"booster__learning_rate": [1e-6, 0.3], "ridge__alpha": [1e9]}
    search = GridSearchCV(stack, grid, cv=[(np.arange(60), np.arange(60, 80))], refit=False)
    slow, quick = search.fit(X, Y).cv_results_["mean_test_score"]
    assert slow < 0.01 < 0.2 < quick


# Declared columns


@pytest.mark.parametrize(
    "members",
    [
        "linear",
        {"bare": Ridge(), "booster": nf.BoosterRegressor()},
        {"chain": nf.chain(nf.Treatment(), Ridge()), "stack": nf.SuperLearnerRegressor("linear")},
    ],
)
def test_declared_columns_hold_for_every_treatment(members):
    table = X[["a"]].assign(zip=np.arange(80) % 4, note=X["shop"])
    stack = nf.SuperLearnerRegressor(members, categorical=["zip"], text="note", cv=2)
    stack.fit(table, Y + 3 * (table["zip"] == 1))
    found = treatments_in(stack.node_) + treatments_in(stack.intervals_.value.features)
    assert found
    for treatment in found:
        coders = {
            column: {treatment.coders_[n] for n, own in treatment.lineage_.items() if column in own}
            for column in ("zip", "note")
        }
        assert "indicator" in coders["zip"] and "clean" not in coders["zip"]
        assert not coders["note"] & {"indicator", "impact", "level"}


def test_a_column_of_names_need_not_block_an_export():
    words = np.random.default_rng(0).choice(
        [f"{a}{b}son" for a in "JKLM" for b in "aeiou"], (80, 6)
    )
    table = X[["a"]].assign(name=[" ".join(row) for row in words])
    y = Y + 5 * table["name"].str.contains("Jason")
    with pytest.raises(NotExportable):
        nf.to_sql(nf.SuperLearnerRegressor("linear", cv=2).fit(table, y), "t")
    declared = nf.SuperLearnerRegressor("linear", categorical=["name"], cv=2).fit(table, y)
    assert "SELECT" in nf.to_sql(declared, "t")


# Monotone constraints


def wavy_table(n=200):
    """y rises with "up" and falls with "down" on the whole, but not everywhere."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(-2, 2, (n, 3)), columns=["up", "down", "other"])
    table["shop"] = rng.choice(list("abc"), n)
    y = (
        table.eval("up - down + 2 * sin(3 * up) + down * other")
        + (table["shop"] == "a") * table["up"]
    )
    table.loc[::17, "up"] = np.nan
    return table, y.to_numpy()


def steps_along(predict, table, column, values):
    """Each change in the prediction as one column goes through the values, in ten rows."""
    grid = table.loc[np.repeat(table.index[:10], len(values))].reset_index(drop=True)
    grid[column] = pd.concat([pd.Series(values)] * 10, ignore_index=True)
    return np.diff(np.reshape(predict(grid), (10, -1)))


VALUES = np.r_[-1e12, np.linspace(-5, 5, 120), 1e12]


@pytest.mark.parametrize("classify", [False, True])
def test_every_member_of_a_monotone_stack_is_monotone(classify):
    table, y = wavy_table()
    kind = nf.SuperLearnerClassifier if classify else nf.SuperLearnerRegressor
    learners = {name: make(Size(200, 1)) for name, make in MEMBERS.items()}
    names = {(type(each), each.averages): n for n, each in learners.items() if each.can_be_monotone}
    for members in ("fast", *names.values()):
        model = kind(members, monotone={"up": 1, "down": -1}, cv=2)
        model.set_params(**{key: 12 for key in model.get_params() if key.endswith("__max_rounds")})
        model.fit(table, y > 0 if classify else y)
        predict = (lambda X, m=model: m.predict_proba(X)[:, 1]) if classify else model.predict
        rises, falls = (steps_along(predict, table, name, VALUES) for name in ("up", "down"))
        assert rises.min() > -1e-12 and falls.max() < 1e-12
        assert rises.sum() > 0 > falls.sum()


def test_a_stack_with_time_is_monotone_also_in_its_clock_and_in_its_export():
    table, y = wavy_table()
    table["day"] = np.arange(len(y)) // 2
    stack = nf.SuperLearnerRegressor("fast", monotone={"up": 1, "day": 1}, cv=2)
    stack.fit(table, y - table["day"] / 10, time=table["day"])
    query = nf.to_sql(stack, "grid", "sqlite")

    def exported(grid):
        with closing(sqlite3.connect(":memory:")) as database:
            grid.to_sql("grid", database)
            return pd.read_sql(query, database).to_numpy()

    for predict in (stack.predict, exported):
        assert steps_along(predict, table, "up", VALUES).min() > -1e-12
        assert steps_along(predict, table, "day", 40 * VALUES).min() > -1e-12


def test_no_other_code_of_a_treatment_reads_a_monotone_column():
    table, y = wavy_table()
    treatment = nf.Treatment(["auto", "smooth", "joint"], monotone={"up": 1}).fit(table, y)
    reading = [name for name, columns in treatment.lineage_.items() if "up" in columns]
    assert [treatment.coders_[name] for name in reading] == ["increasing", "missing"]
    with pytest.raises(ValueError, match="cannot go with scale"):
        treatment.set_params(scale=True).fit(table, y)


def test_amounts_dates_and_ordered_levels_are_monotone_in_their_own_order():
    table, y = wavy_table(120)
    amounts = pd.Series([f"${k:,}" for k in range(0, 12_000, 100)])
    dates = pd.Series(pd.date_range("2020-01-01", periods=120, freq="5D"))
    sizes = pd.Series(pd.Categorical(list("sml"), list("sml"), ordered=True))
    place = table["down"].rank().astype(int).to_numpy() - 1
    columns = {"amount": amounts, "date": dates, "size": sizes}
    for name, values in columns.items():
        own = table[["up"]].assign(**{name: values[place * len(values) // 120].array})
        stack = nf.SuperLearnerRegressor("fast", monotone={name: -1}, cv=2).fit(own, y)
        steps = steps_along(stack.predict, own, name, values)
        assert steps.max() < 1e-12 and steps.sum() < 0


def test_a_position_counts_the_exposure_column_and_a_saved_model_keeps_its_controls():
    table, y = wavy_table()
    rows = np.c_[1 + table["other"].abs(), table[["other", "down"]]]
    stack = nf.SuperLearnerRegressor("fast", monotone={2: -1}, exposure=0, cv=2)
    stack.set_params(booster__max_rounds=20).fit(rows, np.round(np.exp(y / 3)))
    nf.save(stack, file := io.BytesIO())
    loaded = nf.load(io.BytesIO(file.getvalue()))
    assert loaded.get_params() == stack.get_params()
    steps = steps_along(lambda X: loaded.predict(X.to_numpy()), pd.DataFrame(rows), 2, VALUES)
    assert steps.max() < 1e-12 and steps.sum() < 0


# A time limit, on a clock that only the members' fits advance

CLOCK = SimpleNamespace(now=0.0)


class Slow(Ridge):
    """Takes `alpha` seconds for each 100 rows."""

    def fit(self, X, y, sample_weight=None):
        CLOCK.now += self.alpha * len(y) / 100
        return super().fit(X, y, sample_weight)


@pytest.fixture
def clock(monkeypatch):
    CLOCK.now = 0.0
    for module in (runner, time_limit):
        monkeypatch.setattr(module, "monotonic", lambda: CLOCK.now)
    return CLOCK


SLOW = {"first": Slow(1), "slow": Slow(10), "last": Slow(2)}  # of 5, 50 and 10 seconds on 100 rows


@pytest.mark.parametrize(
    ("limit", "fitted", "seconds"),
    [(0.1, ["first"], 5), (28, ["first", "last"], 23), (1_000, list(SLOW), 65)],
)
def test_a_time_limit_gives_the_stack_of_the_members_that_fit(clock, limit, fitted, seconds):
    table, y = numeric_table(100)
    stack = nf.SuperLearnerRegressor(SLOW, time_limit=limit).fit(table, y)
    assert clock.now == pytest.approx(seconds)
    scores = stack.scores_.set_index("member")
    for name in SLOW.keys() - fitted:
        assert scores["weight"][name] == 0 and "time_limit" in scores["error"][name]
    unlimited = nf.SuperLearnerRegressor({name: SLOW[name] for name in fitted}).fit(table, y)
    np.testing.assert_array_equal(stack.predict(table), unlimited.predict(table))


def test_a_time_limit_too_short_for_all_rows_trains_on_some(clock):
    table, y = numeric_table(20_000)
    with pytest.warns(nf.SimplerModelWarning, match="of 20,000 rows"):
        stack = nf.SuperLearnerRegressor(SLOW, time_limit=400).fit(table, y)
    assert 300 < clock.now <= 400
    assert len(stack.oof_) == 20_000 and 4_000 < stack.oof_["first"].count() < 8_000
    assert stack.score(table, y) > 0.6


def test_each_fit_of_an_evaluation_has_the_whole_time_limit(clock):
    table, y = numeric_table(100)
    report = nf.evaluate({"stack": nf.SuperLearnerRegressor(SLOW, time_limit=28)}, table, y, cv=2)
    assert list(report.models["stack"].oof_) == ["first", "last"]
    assert clock.now < 3 * 28


def test_under_a_time_limit_a_failure_is_raised_or_dropped_as_without(clock):
    members = {"good": Ridge(), "bad": Ridge(-1)}
    stack = nf.SuperLearnerRegressor(members, time_limit=10, cv=2)
    with pytest.raises(nf.StageError, match="bad"):
        stack.fit(*numeric_table(40))
    with pytest.warns(nf.SimplerModelWarning, match="'bad' is left out"):
        assert list(stack.set_params(on_error="drop").fit(*numeric_table(40)).members_) == ["good"]


# Bad names and values


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"members": ["linear", "boster"]}, "'booster'.*not 'boster'"),
        ({"members": ["fast", "default"]}, "Choose one"),
        ({"members": ["fast", ("booster", Ridge())]}, "Rename yours"),
        ({"member_params": {"booster__learning_rate": 0}}, "must be a number from"),
        ({"member_params": {"booster__leaves": 1}}, "must be a whole number from 2"),
        ({"member_params": {"booster__omit": "level"}}, "must be a list"),
        ({"member_params": {"booster__omit": ["a"]}}, "takes coders, not 'a'"),
        ({"member_params": {"booster__settings": {"linear_tree": 1}}}, "not 'linear_tree'"),
        ({"members": ["network"], "member_params": {"network__widths": [8, 0]}}, "from 1 to"),
        ({"categorical": [False, True, False]}, "categorical names columns that X lacks"),
        ({"members": nf.grid("booster", {})}, "takes a stage, not the name"),
        ({"member_params": {"booster__max_rounds": "9"}}, "must be a whole number"),
        ({"member_params": {"booster__rate": 1}}, "Invalid parameter 'booster__rate'"),
        ({"member_params": {"network__pieces": 1}}, "name it in members"),
        ({"categorical": ["shops"]}, "categorical names columns that X lacks"),
        ({"categorical": ["shop"], "text": ["shop"]}, "in both categorical and text"),
        ({"monotone": ["a"]}, "must be a dict"),
        ({"monotone": {"a": 2}}, "must be 1"),
        ({"monotone": {"z": 1}}, "monotone names columns that X lacks"),
        ({"monotone": {"a": 1}, "categorical": "a"}, "in both categorical and monotone"),
        ({"monotone": {"a": 1}, "blender": Ridge()}, "blender given by name"),
        ({"monotone": {"a": 1}, "loss": nf.Quantile(0.9)}, "monotone cannot hold"),
        ({"monotone": {"a": 1}, "members": ["fast", Spy()]}, "guaranteed for 'spy'"),
        ({"monotone": {"w": 1}, "exposure": "w"}, "in both monotone and exposure"),
        *[({"time_limit": bad}, "positive number of seconds") for bad in (0, "1m", np.nan, True)],
    ],
)
def test_bad_controls_are_refused_before_any_fit(monkeypatch, params, message):
    monkeypatch.setattr(runner, "cut_into_waves", None)
    with pytest.raises((TypeError, ValueError), match=message):
        nf.SuperLearnerRegressor(**{"members": "fast"} | params).fit(X.assign(w=1.0), Y)


def test_monotone_refuses_what_has_no_order():
    with pytest.raises(ValueError, match="y has 3 classes"):
        nf.SuperLearnerClassifier(monotone={"a": 1}).fit(*raw_table(task="multiclass"))
    with pytest.raises(ValueError, match="'shop', which cannot be read in an order"):
        nf.SuperLearnerRegressor(monotone={"shop": 1}).fit(X, Y)
    with pytest.raises(ValueError, match="follows another step"):
        nf.chain(nf.Treatment(), nf.SuperLearnerRegressor(monotone={"a": 1})).fit(X, Y)


def test_a_step_that_could_break_a_monotone_constraint_is_refused():
    model = nf.chain(nf.Treatment(monotone={"a": 1}), nf.ArithmeticCrosses(), nf.BoosterRegressor())
    with pytest.raises(ValueError, match="can obey only if it comes next"):
        model.fit(*numeric_table())
