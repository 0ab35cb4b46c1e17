"""Passing weights, groups and time to a scikit-learn estimator, and to those inside it."""

from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.metrics import get_scorer
from sklearn.preprocessing import TargetEncoder
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.validation import has_fit_parameter

from nestfit.data.sample import Sample
from nestfit.data.tables import Table
from nestfit.engine.inner_folds import careful_inner_folds
from nestfit.engine.lending import lend_to_fit
from nestfit.engine.libraries import estimators_in
from nestfit.engine.stages import role_of


def call_fit(model: Any, method: str, X: Table, sample: Sample, seed: int) -> Any:
    """Call `fit` or `fit_transform` with the metadata that the model can use.

    What its own signature lacks goes through scikit-learn's routing, turned on for this call.
    """
    given = sample.keywords()
    direct = {name for name in given if has_fit_parameter(model, name)}
    parts = list(estimators_in(model).values())
    with careful_inner_folds(parts, sample, seed):
        routed = _routable(parts, set(given)) - direct if given.keys() - direct else set()
        if "sample_weight" in given.keys() - direct and role_of(model) != "transformer":
            _check_weights(_learners_in(model) if "sample_weight" in routed else [model])
        if routed and any(isinstance(part, TargetEncoder) for part in parts):
            given.setdefault("groups", np.arange(sample.n))  # which it cannot route without
            routed.add("groups")
        with config_context(enable_metadata_routing=bool(routed)):
            keywords = {name: given[name] for name in direct | routed}
            return lend_to_fit(model, method, X, sample.labels, **keywords)


def _check_weights(learners: list[Any]) -> None:
    for learner in learners:
        if not has_fit_parameter(learner, "sample_weight"):
            raise ValueError(
                f"{type(learner).__name__} does not take sample_weight. Use a learner that does, "
                "or fit without weights. The branch of a boosted model always needs them."
            )


def _learners_in(model: Any) -> list[Any]:
    leaves = [part for part in estimators_in(model).values() if len(estimators_in(part)) == 1]
    return [part for part in leaves if role_of(part) in ("classifier", "regressor")]


def _routable(parts: list[Any], names: set[str]) -> set[str]:
    """Ask for weights on behalf of a meta-estimator's parts, and say what it will pass on."""
    model = parts[0]
    if not ((len(parts) > 1 or hasattr(model, "cv")) and hasattr(model, "get_metadata_routing")):
        return set()
    with config_context(enable_metadata_routing=True):
        for part in parts if "sample_weight" in names else ():
            _request_weights(part)
        try:
            router = model.get_metadata_routing()
        except NotImplementedError:  # as AdaBoost says that it cannot route
            return set()
        if not isinstance(router, MetadataRouter):
            return set()
        return router.consumes("fit", names) | router.consumes("fit_transform", names)


def _request_weights(part: Any) -> None:
    for method in ("fit", "score"):
        request = getattr(part, f"set_{method}_request", None)
        if request and "sample_weight" in request.__signature__.parameters:
            request(sample_weight=True)
    scoring = getattr(part, "scoring", None) if hasattr(part, "cv") else None
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, dict):
        part.scoring = {name: _weighted(scorer) for name, scorer in scoring.items()}
    elif scoring is not None:
        part.scoring = _weighted(scoring)


def _weighted(scoring: Any) -> Any:
    scorer = get_scorer(scoring)
    can_ask = hasattr(scorer, "set_score_request")  # a plain function cannot
    return scorer.set_score_request(sample_weight=True) if can_ask else scorer
