"""Tables as users have them, at every entry point that takes a model."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from support import LIBRARIES, line, numeric_table, raw_table, with_eras
from xgboost import XGBClassifier

import nestfit as nf
from nestfit.data import tables

TREATED = nf.chain(nf.Treatment(), Ridge())
BOOSTED = nf.DatasetBoostRegressor(TREATED, TREATED, new_features=["late"])
MODELS = {"chain": TREATED, "stack": nf.SuperLearnerRegressor([TREATED]), "boosted": BOOSTED}
ENTRY_POINTS = {
    **{name: clone(model).fit for name, model in MODELS.items()},
    "fit_model": lambda X, y, **k: nf.fit_model(TREATED, X, y, **k),
    "cross_frame": lambda X, y, **k: nf.cross_frame(TREATED, X, y, **k),
    "evaluate": lambda X, y, **k: nf.evaluate(TREATED, X, y, **k),
    "transfer_study": lambda X, y, **k: nf.transfer_study(BOOSTED, X, y, **k),
}
X, Y = raw_table(60)


def spoiled(values, value):
    return [value, *values[1:]]


@pytest.mark.parametrize("call", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": spoiled(Y, np.nan)}, "y is missing .* in 1 of 60 rows"),
        ({"y": pl.Series(spoiled(Y, None))}, "y is missing"),
        ({"y": pd.Series(spoiled(Y, None), dtype="Float64")}, "y is missing"),
        ({"y": spoiled(Y, "high")}, "y must hold numbers.*high"),
        ({"y": Y[1:]}, r"y has shape \(59,\), but X has 60 rows"),
        ({"y": pd.Series(Y)[::-1]}, "same index labels in a different order"),
        ({"y": None}, "requires y"),
        ({"X": X.rename(columns={"b": "a"})}, "duplicated column names: 'a'"),
        ({"X": X[:0], "y": Y[:0]}, "0 sample"),
        ({"X": pl.from_pandas(X).lazy()}, r"collect\(\)"),
        ({"sample_weight": spoiled(np.ones(60), -1)}, "sample_weight is negative"),
        ({"sample_weight": spoiled(np.ones(60), np.nan)}, "sample_weight is missing"),
        ({"groups": spoiled(X["shop"], None)}, "groups is missing"),
        ({"groups": "store"}, "groups names 'store', but X has .*'shop'"),
        ({"time": spoiled(pd.date_range("2024", periods=60), pd.NaT)}, "time is missing"),
        ({"weights": np.ones(60)}, "unexpected keyword argument 'weights'"),
    ],
)
def test_bad_arguments(call, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(**{"X": X, "y": Y} | arguments)


@pytest.fixture(scope="module", params=MODELS)
def fitted(request):
    return clone(MODELS[request.param]).fit(with_eras(X), Y)


def test_later_tables_give_the_same_predictions(fitted):
    expected = fitted.predict(X)
    shops = pd.CategoricalDtype(sorted(set(X["shop"]), reverse=True))
    for later in (
        X[X.columns[::-1]].assign(extra="x"),
        pl.from_pandas(X),
        X.astype({"shop": shops}),
        X.convert_dtypes(),
        X.set_axis([0] * 60),
        X.to_dict("list"),
    ):
        np.testing.assert_allclose(fitted.predict(later), expected)
    for one in (X[3:4], pl.from_pandas(X[3:4]), X.iloc[3].to_dict()):
        np.testing.assert_allclose(fitted.predict(one), expected[3:4])


def test_all_missing_markers_are_one(fitted):
    expected = fitted.predict(X.assign(late=np.nan))
    for marker in (None, pd.NA, np.inf):
        np.testing.assert_allclose(fitted.predict(X.assign(late=marker)), expected)
    np.testing.assert_allclose(fitted.predict(pl.from_pandas(X).with_columns(late=None)), expected)


def test_empty_and_incomplete_tables(fitted):
    assert fitted.predict(X[:0]).shape == (0,)
    with pytest.raises(ValueError, match=r"lacks columns .*'b'"):
        fitted.predict(X.drop(columns="b"))
    with pytest.raises(ValueError, match=r"'a'.*'1,500'"):
        fitted.predict(X.assign(a="1,500"))
    np.testing.assert_allclose(fitted.predict(X.assign(a="1,5")), fitted.predict(X.assign(a=1.5)))


@pytest.mark.parametrize("library", LIBRARIES)
def test_results_come_in_the_library_of_the_input(library):
    frame, y = numeric_table(60)
    frame.index = [30, 10, 40, 20] * 15
    table = LIBRARIES[library](frame)
    stages = {"line": line, "chain": nf.chain(line, Ridge())}
    cf, expected = nf.cross_frame(stages, table, y), nf.cross_frame(stages, frame.to_numpy(), y)
    report = nf.evaluate(stages, table, y)
    outputs = [cf.frame, cf.transform(table), nf.apply_model(nf.fit_model(line, table, y), table)]
    assert all(type(output) is type(table) for output in [*outputs, cf.transform(table[:0])])
    np.testing.assert_allclose(np.asarray(cf.frame), expected.frame)
    np.testing.assert_allclose(np.asarray(report.predictions["line"]), expected.frame[:, 0])
    assert isinstance(report.table, pl.DataFrame if library == "polars" else pd.DataFrame)
    if library == "pandas":
        assert all(o.index.equals(frame.index) for o in [*outputs, report.predictions["line"]])


def test_a_learner_gets_the_types_that_it_was_fitted_on():
    table = X.astype({"shop": "category", "till": "category"})
    model = nf.chain(LGBMRegressor(min_child_samples=3, verbose=-1)).fit(table, Y)
    expected = model.predict(table)
    np.testing.assert_allclose(model.predict(pl.from_pandas(X)), expected)
    np.testing.assert_allclose(model.predict(X.iloc[0].to_dict()), expected[:1])
    assert model.predict(X.iloc[0].to_dict() | {"a": None}).shape == (1,)


def test_odd_column_names():
    table = with_eras(X).set_axis(["cost (net %)", 0, 'a"[b]', "trunk_score", "is_new_era"], axis=1)
    learner = nf.chain(nf.Treatment(), XGBClassifier(n_estimators=2))
    model = nf.DatasetBoostClassifier(learner, learner).fit(table, np.where(Y > 0, "up", "down"))
    assert model.new_features_ == [['a"[b]']]
    assert set(model.predict(table)) == {"up", "down"}


@pytest.mark.parametrize("member", [LogisticRegression(), XGBClassifier(n_estimators=2)])
def test_rare_classes_keep_their_columns(member):
    table, y = numeric_table(83)[0], np.repeat([0, 3, 1, 2], [40, 40, 2, 1])
    with pytest.warns(nf.RareClassWarning, match="1, 2"):
        frame = nf.cross_frame({"p": member}, table, y).frame
    assert list(frame) == ["p_0", "p_1", "p_2", "p_3"]
    assert frame["p_2"].iloc[-1] == 0
    learner = nf.chain(nf.Treatment(), member)
    for model in (
        nf.SuperLearnerClassifier([learner]),
        nf.DatasetBoostClassifier(learner, learner, new_features=["late"]),
    ):
        with pytest.warns(nf.RareClassWarning):
            probabilities = model.fit(with_eras(table, 0.3), y).predict_proba(table)
        np.testing.assert_allclose(probabilities @ np.ones(4), 1, rtol=1e-6)


def test_too_many_classes_are_refused():
    with pytest.raises(ValueError, match=r"2,000 classes, and the limit .* is 1,000"):
        nf.SuperLearnerClassifier().fit(np.zeros((2000, 1)), np.arange(2000))


def test_outcomes_of_decimals_or_of_text_are_quantities():
    y = Y.round(2)
    expected = nf.Treatment().fit_transform(X, y)
    pd.testing.assert_frame_equal(
        nf.Treatment().fit_transform(X, [Decimal(str(v)) for v in y]), expected
    )
    texts = [f"{v} €".replace(".", ",") for v in y]
    pd.testing.assert_frame_equal(nf.Treatment().fit_transform(X, texts), expected)


@pytest.mark.parametrize(
    "learner",
    [
        LGBMClassifier(n_estimators=3, verbose=-1),
        XGBClassifier(n_estimators=3),
        CatBoostClassifier(iterations=3, verbose=0, allow_writing_files=False),
    ],
)
@pytest.mark.parametrize("labels", [[False, True], ["10", "9"], [-1.0, 1.0], ["a", "b", "c"]])
def test_any_labels_with_any_library(learner, labels):
    table, codes = numeric_table(200, "binary" if len(labels) == 2 else "multiclass")
    y = np.array(labels)[codes]
    model = nf.chain(nf.Treatment(), learner).fit(table, y)
    expected = clone(model).fit(table, codes)
    np.testing.assert_allclose(model.predict_proba(table), expected.predict_proba(table), atol=1e-6)
    assert model.predict(table).tolist() == np.array(labels)[expected.predict(table)].tolist()


@pytest.mark.parametrize(
    "model", [nf.BoosterRegressor(), nf.SuperLearnerRegressor([LGBMRegressor(verbose=-1)])]
)
def test_models_without_a_treatment(model):
    table, y = numeric_table()
    expected = clone(model).fit(table, y)
    np.testing.assert_array_equal(
        expected.predict(table[["late", "b", "a"]]), expected.predict(table)
    )
    assert expected.predict(table[:0]).shape == (0,)
    with pytest.raises(ValueError, match=r"'b'.*'1,5'"):
        expected.predict(table.assign(b="1,5"))


def test_interval_labels_and_categorical_columns_for_the_learner():
    bins = pd.qcut(Y, 2)
    cat = CatBoostClassifier(3, cat_features=["shop", "till"], verbose=0, allow_writing_files=False)
    stack = nf.SuperLearnerClassifier([cat]).fit(X, bins)
    assert stack.classes_.tolist() == sorted(map(str, bins.categories))
    table = pl.from_pandas(X).cast({pl.String: pl.Categorical})
    model = nf.chain(XGBClassifier(n_estimators=2, enable_categorical=True)).fit(table, Y > 0)
    np.testing.assert_allclose(
        model.predict_proba(table.row(0, named=True)), model.predict_proba(table)[:1]
    )


def test_a_number_and_its_text_are_one_group():
    who = np.tile(np.arange(30), 2)
    mixed = pd.Series([*who[:30].tolist(), *map(str, who[30:])])
    for groups in (mixed, [Decimal(2**62 + int(k)) for k in who]):
        folds = nf.cross_frame(TREATED, X, Y, groups=groups).folds
        np.testing.assert_array_equal(folds, nf.cross_frame(TREATED, X, Y, groups=who).folds)


@pytest.mark.parametrize(
    "call",
    [
        lambda cv: nf.cross_frame(TREATED, X, Y, cv=cv),
        lambda cv: nf.evaluate(TREATED, X, Y, cv=cv),
        lambda cv: nf.audit(TREATED, X, Y, cv=cv),
        lambda cv: nf.Treatment(cv=cv).fit(X, Y),
        lambda cv: nf.chain(nf.Treatment(cv=cv), Ridge()).fit(X, Y),
        lambda cv: nf.SuperLearnerRegressor([TREATED], cv=cv).fit(X, Y),
    ],
)
def test_fold_labels_in_another_order(call):
    with pytest.raises(ValueError, match="X and cv have the same index labels"):
        call(pd.Series(np.arange(60) % 3).sample(frac=1, random_state=0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nf.Treatment().fit(X, pl.Series(["", "a", "b"] * 20)), "y is missing.* 20 of 60"),
        (lambda: nf.Treatment(cv=[np.nan, 0, 1] * 20).fit(X, Y), "cv is missing in 20 rows"),
        (lambda: nf.Treatment().fit(X, Y, np.full(60, 1e-200)), "Rescale the weights"),
        (lambda: nf.Treatment().fit(X, Y).transform(X.iloc[0]), "For one row, pass"),
        (lambda: nf.BoosterRegressor().fit(X.to_numpy(), Y), "text.*nf.Treatment"),
        (
            lambda: nf.Treatment(cv=nf.TimeFolds(gap="7")).fit(
                X, Y, time=pd.date_range("2024", periods=60)
            ),
            "no unit",
        ),
    ],
)
def test_slips_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("marker", ["NA", "-"])
@pytest.mark.parametrize("late", ["late", "till"])
def test_eras_read_the_markers_of_a_file(marker, late):
    table = X.assign(**{late: X[late].mask(np.arange(60) < 30)})
    text = pl.read_csv(table.to_csv(index=False, na_rep=marker).encode())
    assert nf.find_eras(text).new_features == [[late]]
    np.testing.assert_array_equal(nf.find_eras(text).labels, nf.find_eras(table).labels)


def test_a_marker_among_labels_with_true_nulls_is_a_level():
    table = X.assign(
        region=[None] * 30 + ["NA", "EU", "none"] * 10, code=["none"] * 30 + ["a"] * 30
    )
    eras = nf.find_eras(table)
    assert (eras.new_features, eras.is_new.sum()) == ([["region"]], 30)


@pytest.mark.parametrize(
    "column",
    [
        pd.to_datetime([f"2024-01-{1 + k % 9:02}T10:00:00+05:30" for k in range(60)]),
        pd.arrays.ArrowExtensionArray(
            pa.array([bytes([k % 3] * 16) for k in range(60)], pa.uuid())
        ),
        pd.array([Decimal(k) for k in range(60)], pd.ArrowDtype(pa.decimal128(5, 2))),
        pd.array([Decimal(k) for k in range(60)], pd.ArrowDtype(pa.decimal256(50, 2))),
    ],
)
def test_types_from_databases_and_arrow(column):
    table = with_eras(X).assign(odd=column)
    treatment = nf.Treatment().fit(table, Y)
    pd.testing.assert_frame_equal(
        treatment.transform(table[:1]), treatment.transform(table[:2])[:1]
    )
    assert nf.find_eras(table).new_features == [["late"]]


def test_the_default_linear_member_ignores_the_unit_of_the_weights():
    weight = np.exp(X["a"].to_numpy())
    small, large = (
        nf.SuperLearnerClassifier(["linear"], cv=2)
        .fit(X, Y > 0, weight * unit)
        .scores_["log_loss"][0]
        for unit in (1e-3, 1)
    )
    assert small == pytest.approx(large)


def test_rows_of_polars_floats_keep_their_nulls_or_stay_one_block():
    block, rows = tables.to_kind(np.arange(8.0).reshape(4, 2), "polars"), np.array([3, 1])
    assert tables.take(block, rows).to_numpy(allow_copy=False).tolist() == [[6, 7], [2, 3]]
    with_null = pl.DataFrame({"x": [0.0, None, 2.0, np.inf]})
    assert tables.take(with_null, rows)["x"].to_list() == [np.inf, None]
