"""The kinds of part that a saved model may have, by their names in the format.

A part's fields are its constructor's parameters, which it must keep as attributes of those names.
They hold plain data or other parts. To save a new class, give it a line here.

A released name never changes, though its class may move or be renamed.
"""

from collections.abc import Callable
from typing import Any

from sklearn import model_selection
from sklearn.frozen import FrozenEstimator

from nestfit import losses
from nestfit.boosting import estimators as boosting
from nestfit.boosting import imputation, method, setup, surprise
from nestfit.boosting import intervals as era_intervals
from nestfit.data.missing import Missing
from nestfit.data.panel import Panel
from nestfit.data.schema import Schema
from nestfit.engine import composite, nodes
from nestfit.engine.chain import Chain
from nestfit.engine.holdout import Holdout
from nestfit.folds.splitting import TimeFolds
from nestfit.models import booster, crosses, forest, glm, layers, network, staged, trees
from nestfit.stacking import (
    adjustments,
    blenders,
    forecasters,
    grids,
    horizon,
    intervals,
    level_one,
    second_level,
    super_learner,
    trend,
)
from nestfit.treatment import SelectSignificant, Treatment, YAwarePCA

KINDS: dict[str, Callable[..., Any]] = {
    # Estimators
    "treatment": Treatment,
    "select_significant": SelectSignificant,
    "y_aware_pca": YAwarePCA,
    "arithmetic_crosses": crosses.ArithmeticCrosses,
    "chain": Chain,
    "booster_classifier": booster.BoosterClassifier,
    "booster_regressor": booster.BoosterRegressor,
    "stack_classifier": super_learner.SuperLearnerClassifier,
    "stack_regressor": super_learner.SuperLearnerRegressor,
    "member_classifier": composite.AloneClassifier,
    "member_regressor": composite.AloneRegressor,
    "dataset_boost_classifier": boosting.DatasetBoostClassifier,
    "dataset_boost_regressor": boosting.DatasetBoostRegressor,
    "dataset_boost_baseline": boosting.Baseline,
    "frozen": FrozenEstimator,
    # Settings, which only a new fit reads
    "holdout": Holdout,
    "grid": grids.Grid,
    "linear_learner": glm.Linear,
    "kernel_learner": glm.Kernel,
    "lasso_learner": glm.Lasso,
    "forest_learner": forest.ExtraTrees,
    "crossed_boosting_learner": crosses.CrossedTrees,
    "network_learner": network.Network,
    "boosting_learner": trees.Trees,
    "forecaster": forecasters.Forecaster,
    "time_folds": TimeFolds,
    "k_fold": model_selection.KFold,
    "stratified_k_fold": model_selection.StratifiedKFold,
    "group_k_fold": model_selection.GroupKFold,
    "stratified_group_k_fold": model_selection.StratifiedGroupKFold,
    "time_series_split": model_selection.TimeSeriesSplit,
    # Losses
    "squared_error": losses.SquaredError,
    "absolute_error": losses.AbsoluteError,
    "quantile": losses.Quantile,
    "tweedie": losses.Tweedie,
    "log_loss": losses.LogLoss,
    # The graph, and operators on tables
    "node": nodes.Node,
    "schema": Schema,
    "panel": Panel,
    "apply": nodes.Leaf,
    "as_numbers": staged.numbers,
    "as_prediction": nodes.AsPrediction,
    "as_columns": nodes.AsColumns,
    "select": nodes.Select,
    "flag": nodes.Flag,
    "side_by_side": level_one.SideBySide,
    "either": nodes.Either,
    "present": setup.Present,
    "missing": Missing,
    # Fitted learners
    "learned": staged.Model,
    "boosted_trees": trees.Forest,
    "random_trees": forest.RandomTrees,
    "second_level": second_level.SecondLevel,
    "crosses": crosses.Crosses,
    "with_crosses": crosses.WithCrosses,
    "layers": layers.Layers,
    "piecewise_linear": layers.PiecewiseLinearEncoder,
    "line": forecasters.Line,
    "line_term": forecasters.LineTerm,
    "line_and_model": forecasters.LineAndModel,
    # Operators on predictions
    "adjust": adjustments.Adjust,
    "smoother": adjustments.Smoother,
    "smoother_axis": adjustments.Axis,
    "average": nodes.Average,
    "times_exposure": nodes.Exposed,
    "blend": blenders.Blend,
    "surprise": surprise.Surprise,
    "with_surprise": imputation.WithSurprise,
    "control_variate": method.ControlVariate,
    "classes_from_trunk": method.ClassesFromTrunk,
    # Prediction intervals
    "intervals": intervals.Intervals,
    "expected": intervals.Expected,
    "scale_features": intervals.ScaleFeatures,
    "scale": intervals.Scale,
    "residual_quantiles": intervals.ResidualQuantiles,
    "support": intervals.Support,
    "edge_trend": trend.Trend,
    "horizon": horizon.Horizon,
    "no_residuals": intervals.NoResiduals,
    "intervals_by_columns": era_intervals.ByColumns,
    "nothing_held_out": era_intervals.NothingHeldOut,
}
NAMES = {kind: name for name, kind in KINDS.items()}

# Fields that older files have, and that these kinds no longer take.
RETIRED = dict.fromkeys(["stack_classifier", "dataset_boost_classifier"], ("loss", "exposure"))

# An estimator's fitted attributes end in "_". These are saved too, under the names on the left.
PRIVATE = {"output": "_output", "cleaner": "_cleaner", "scores": "_score_table"}
