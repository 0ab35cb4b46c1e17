"""Would dataset boosting pay on this table? Hide columns from some rows, and see.

The experiment is Stucchio's, from "Boosting as a scheme for transfer learning".
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from nestfit.boosting.estimators import Baseline, DatasetBoost
from nestfit.data import tables
from nestfit.data.outcome import Outcome
from nestfit.data.sample import Sample, read
from nestfit.data.schema import Schema
from nestfit.data.tables import Table
from nestfit.engine.runner import run
from nestfit.engine.scope import Scope
from nestfit.engine.stated import loss_for
from nestfit.evaluation.custom_metrics import read_metrics
from nestfit.evaluation.metrics import Predicted
from nestfit.folds.separation import may_train, split_off
from nestfit.folds.splitting import left_open, seed_of
from nestfit.learners.stages import traits
from nestfit.treatment.treatment import Treatment

BASELINES = ("all rows", "new rows only")
TEST_FRACTION = 0.25
DRIFT = 0.3
NEW_KIND = "new kind"
KINDS = 4


@dataclass(frozen=True, eq=False, repr=False)
class TransferStudy:
    """The result of `transfer_study`.

    Attributes
    ----------
    summary : table
        For each baseline, old fraction and drift: the win rate, the mean lift, and the mean regret
        of the boosted model and of the baseline.
    runs : table
        The same for each run, with its hidden columns and their permutation importance.
    metric : str
        Lift is the gain over the baseline in this metric, and regret is the shortfall from a model
        that saw every column of every row. Each is positive in that sense, whatever the metric.

    Examples
    --------
    >>> import numpy as np, nestfit as nf
    >>> from sklearn.linear_model import Ridge
    >>> X = np.random.default_rng(0).normal(size=(300, 3))
    >>> model = nf.DatasetBoostRegressor(Ridge(), Ridge())
    >>> study = nf.transfer_study(model, X, X.sum(axis=1), old_fractions=[0.8], repeats=1)
    >>> study.metric, len(study.runs)
    ('mse', 4)
    """

    summary: Table
    runs: Table
    metric: str

    def __repr__(self) -> str:
        return tables.to_kind(self.summary, "pandas").to_string(index=False, float_format="%.4g")

    def plot(self) -> Any:
        """A Matplotlib figure of lift against old fraction, and against hidden importance."""
        from matplotlib.figure import Figure  # slow to import

        figure = Figure((9, 3.6), layout="constrained")
        left, right = figure.subplots(1, 2, sharey=True)
        for baseline, runs in tables.to_kind(self.runs, "pandas").groupby("baseline"):
            mean = runs.groupby("old_fraction")["lift"].mean()
            colour = left.plot(mean.index, mean, label=f"against {baseline}")[0].get_color()
            left.plot(runs["old_fraction"], runs["lift"], ".", color=colour, alpha=0.6)
            right.plot(runs["importance"], runs["lift"], ".", color=colour)
        for axes in (left, right):
            axes.axhline(0, color="grey", linewidth=0.8)
        left.set_xlabel("old fraction")
        left.set_ylabel(f"lift in {self.metric}", parse_math=False)
        right.set_xlabel("permutation importance of the hidden columns")
        left.legend()
        return figure


def transfer_study(
    model: Any,
    X: Any,
    y: Any,
    *,
    old_fractions: Sequence[float] = (0.5, 0.8, 0.95),
    hidden: Any = 0.35,
    drift: Sequence[bool | str] | bool | str = (False, True),
    repeats: int = 2,
    metric: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> TransferStudy:
    """Make old rows by hiding columns of a complete table, and compare boosting with baselines.

    Each repeat sets aside a quarter of the rows for testing. With `time`, the test rows are the
    latest and the old rows the earliest.

    Parameters
    ----------
    model : DatasetBoostClassifier or DatasetBoostRegressor
        Its `new_features` is replaced by the hidden columns.
    X, y : a table in which every row has every column, and its outcomes
    old_fractions : the fractions of training rows to make old
    hidden : float, list of columns, or list of such lists
        The fraction of columns to hide, drawn anew for each repeat, or the sets to try.
    drift : False, True, "new kind", or a list of these
        With True, 30% of the old rows of the rarest class get the commonest class, or an old
        row's outcome is 0.3 standard deviations lower (30% lower under a log link). With "new
        kind", one of four clusters of rows, by the columns that stay, is left out of the old era.
    repeats : int
        How many times to draw the test rows and the hidden columns.
    metric : name or function, optional
        By default the model's own loss.
    sample_weight, groups, time, random_state, n_jobs : as in `evaluate`

    Returns
    -------
    TransferStudy

    Examples
    --------
    >>> import numpy as np, nestfit as nf
    >>> from sklearn.linear_model import Ridge
    >>> X = np.random.default_rng(0).normal(size=(300, 3))
    >>> model = nf.DatasetBoostRegressor(Ridge(), Ridge())
    >>> study = nf.transfer_study(model, X, X.sum(axis=1), old_fractions=[0.8], drift="new kind")
    >>> study.summary["baseline"].tolist()
    ['all rows', 'new rows only']
    """
    if not isinstance(model, DatasetBoost):
        raise TypeError("model must be a DatasetBoostClassifier or a DatasetBoostRegressor.")
    metadata = {"sample_weight": sample_weight, "groups": groups, "time": time}
    X, sample = read(X, y, task=traits(model).task, **left_open(model.cv), **metadata)
    if loss := loss_for(model, lambda: sample.outcome.values[sample.weighted_rows]):
        sample = replace(sample, y=replace(sample.outcome, stated=loss))
    schema = Schema.of(X)
    (chosen,) = read_metrics(metric or sample.outcome.loss.column, sample)
    column = model._exposure()
    exposure = [] if column is None else schema.positions([column], "exposure")
    kinds = np.atleast_1d(np.array(drift, dtype=object)).tolist()
    if any(kind not in (False, True, NEW_KIND) for kind in kinds):
        raise ValueError(f'drift must be False, True, "new kind" or a list of them, not {drift!r}.')
    kinds = list(map(str, kinds)) if NEW_KIND in kinds else kinds  # a column holds one type
    settings = list(product(np.atleast_1d(old_fractions).tolist(), kinds))
    if repeats < 1 or not settings:
        raise ValueError("repeats, old_fractions and drift must each give at least one run.")
    records = []
    for seed in range(first := seed_of(random_state), first + repeats):
        rng = np.random.default_rng(seed)
        held = split_off(sample, TEST_FRACTION, seed, latest=True)
        train, test = np.flatnonzero(may_train(sample, held)), np.flatnonzero(held)
        X_train, known = tables.take(X, train), sample.take(train)
        X_test, truth = tables.take(X, test), sample.take(test)

        def goodness(fitted: Any, X: Table, truth: Sample = truth) -> float:
            predicted = Predicted.by(fitted, X, truth.outcome, chosen.labels)
            return chosen.sign * chosen.of(truth, predicted)

        # As one era, all rows are new, and so the oracle is averaged as the baselines are.
        scope = Scope.root(X_train, replace(known, era=np.zeros(known.n, int)), seed, n_jobs)
        complete = Baseline(copy(model).set_params(new_features=[]), "new rows only")
        oracle = run(scope.graph, scope.fit("oracle", complete).model)
        best = goodness(oracle, X_test)
        for columns in _hidden_sets(hidden, schema, exposure, rng):
            shuffled = _with_cells_from(X_test, columns, rng.permutation(len(test)))
            importance = best - goodness(oracle, shuffled)
            for fraction, drifts in settings:
                old = split_off(known, fraction, seed)
                censored = _with_cells_from(X_train, columns, np.where(old, -1, np.arange(known.n)))
                shifts = drifts in (True, "True")
                outcome = _drifted(known.outcome, old, rng) if shifts else known.outcome
                eras = replace(known, y=outcome, era=(~old).astype(int))
                if drifts == NEW_KIND:
                    kept = np.flatnonzero(~(old & _one_kind(X_train, columns, seed)))
                    censored, eras = tables.take(censored, kept), eras.take(kept)
                fitted = _fit_all(model, Scope.root(censored, eras, seed, n_jobs), columns, schema)
                own = goodness(fitted["boosted"], X_test)
                for baseline in BASELINES:
                    other = goodness(fitted[baseline], X_test)
                    records.append(
                        {"baseline": baseline, "old_fraction": fraction, "drift": drifts}
                        | {"hidden": ", ".join(schema.names[j] for j in columns)}
                        | {"importance": importance, "lift": own - other}
                        | {"regret": best - own, "baseline_regret": best - other}
                    )
    runs = pd.DataFrame(records)
    summary = runs.assign(win_rate=runs["lift"] > 0).groupby(["baseline", "old_fraction", "drift"])
    summary = summary[["win_rate", "lift", "regret", "baseline_regret"]].mean().reset_index()
    summary, runs = (tables.result_table(t.to_dict("list"), schema.kind) for t in (summary, runs))
    return TransferStudy(summary, runs, chosen.name)


def _fit_all(model: Any, scope: Scope, columns: list[int], schema: Schema) -> dict[str, Any]:
    names = [schema.labels[j] for j in columns] if schema.named else columns
    model = copy(model).set_params(new_features=[names])
    fits = {kind: scope.fit(kind, Baseline(model, kind)) for kind in BASELINES}
    fits["boosted"] = scope.fit("boosted", model)
    return run(scope.graph, {name: fits[name].model for name in ("boosted", *BASELINES)})


def _with_cells_from(X: Table, columns: list[int], source: np.ndarray) -> Table:
    """Return X with these columns taken from the rows `source`, where -1 gives missing values."""
    others = [j for j in range(X.shape[1]) if j not in columns]
    return tables.from_rows(X, [(others, slice(None)), (columns, source)])


def _hidden_sets(
    hidden: Any, schema: Schema, kept: list[int], rng: np.random.Generator
) -> list[list[int]]:
    columns = np.setdiff1d(range(len(schema.labels)), kept)
    if isinstance(hidden, float) and 0 < hidden < 1 and len(columns) > 1:
        count = int(np.clip(round(hidden * len(columns)), 1, len(columns) - 1))
        return [sorted(rng.permutation(columns)[:count].tolist())]
    if not isinstance(hidden, list | tuple) or not hidden:
        raise ValueError(
            "hidden must be a fraction between 0 and 1 of two or more columns, a list of "
            f"columns, or a list of such lists, not {hidden!r}."
        )
    sets = hidden if isinstance(hidden[0], list | tuple) else [hidden]
    return [schema.positions(columns, "hidden") for columns in sets]


def _drifted(y: Outcome, old: np.ndarray, rng: np.random.Generator) -> Outcome:
    """Return y with the old rows' outcomes shifted, as `drift=True` describes."""
    if y.loss.log_link:
        return replace(y, values=y.values * (1 - DRIFT * old))
    if y.is_quantity:
        return replace(y, values=y.values - DRIFT * y.values.std() * old)
    rarest, *_, commonest = np.argsort(np.bincount(y.values), kind="stable")
    lost = old & (y.values == rarest) & (rng.random(len(old)) < DRIFT)
    return replace(y, values=np.where(lost, commonest, y.values))


def _one_kind(X: Table, hidden: list[int], seed: int) -> np.ndarray:
    """A mask of the second largest cluster of rows, by the ranks of the other columns."""
    from sklearn.cluster import KMeans  # slow to import

    shown = tables.select(X, [j for j in range(X.shape[1]) if j not in hidden])
    design = np.asarray(Treatment(["clean", "indicator"]).fit_transform(shown), dtype=float)
    cluster = KMeans(KINDS, random_state=seed).fit_predict(rankdata(design, axis=0))
    return cluster == np.argsort(np.bincount(cluster, minlength=KINDS), kind="stable")[-2]
