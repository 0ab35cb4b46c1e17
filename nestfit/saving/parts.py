"""A model as JSON values and files of arrays, and back. docs/saving.md describes the format."""

import io
import json
import math
from collections.abc import KeysView, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from inspect import isfunction, signature
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from nestfit.data import tables
from nestfit.data.schema import Schema
from nestfit.engine.deferred import Deferred
from nestfit.exceptions import NotExportable
from nestfit.learners.stages import Stage
from nestfit.learners.storing import Storable
from nestfit.saving.kinds import KINDS, NAMES, PRIVATE, RETIRED
from nestfit.treatment import Treatment, serial
from nestfit.treatment.numeric import NumericStep


class Writer:
    """Lists a model's parts, each once and after those that it holds, and collects their files."""

    def __init__(self, others: list[Any] | None) -> None:
        self.others = others  # collects what the format lacks, for a caller that can store it
        self.parts: list[dict[str, Any]] = []
        self.files: dict[str, bytes] = {}
        self._written: dict[int, tuple[Any, Any]] = {}  # keeps each thing, so no id is used again

    def encode(self, value: Any) -> Any:
        """Return a value as JSON data. A list is a list, and an object has one key, its type."""
        match value:
            case str():
                return value
            case np.generic():
                return {"scalar": self._array(np.asarray(value))}
            case float() if not math.isfinite(value):
                return {"float": str(value)}
            case None | int() | float():
                return value
            case list() | range() | KeysView() | pd.Index() | pd.Series() | pl.Series():
                return list(map(self.encode, value))
            case tuple():
                return {"tuple": self.encode(list(value))}
            case set() | frozenset():
                return {"set": self.encode(sorted(value, key=str))}
            case dict():
                return {"dict": [self.encode(list(item)) for item in value.items()]}
            case timedelta():
                return {"duration": pd.Timedelta(value).isoformat()}
            case datetime():
                return {"instant": value.isoformat()}
            case pd.DataFrame():
                return {"pandas": self.encode(value.to_dict("list"))}
            case pl.DataFrame():
                return {"polars": self.encode(value.to_dict(as_series=False))}
            case np.ndarray() if value.dtype == object:
                return {"objects": self.encode(value.tolist())}
            case Deferred():
                return self.encode(value.value)
        if id(value) not in self._written:
            self._written[id(value)] = value, self._shared(value)
        return self._written[id(value)][1]

    def _shared(self, value: Any) -> dict[str, Any]:
        if isinstance(value, np.ndarray):
            return {"array": self._array(value)}
        if isinstance(value, bytes):
            return {"bytes": self._file(value, "bin")}
        if (kind := value if isfunction(value) else type(value)) in NAMES:
            self.parts.append({"kind": NAMES[kind]} | self._contents(value))
            return {"part": len(self.parts) - 1}
        if self.others is None:
            raise NotExportable(
                f"The model holds {_described(value)}, and nf.save stores only nestfit's own "
                "parts. Use those, such as the default members or nf.BoosterRegressor. Or store "
                "this model with joblib.dump, or export it with nf.to_onnx."
            )
        self.others.append(value)
        return {"other": len(self.others) - 1}

    def _array(self, array: np.ndarray) -> str:
        content = io.BytesIO()
        np.save(content, array.copy("K"), allow_pickle=False)  # the order affects sums' last bits
        return self._file(content.getvalue(), "npy")

    def _file(self, content: bytes, suffix: str) -> str:
        name = f"{len(self.files)}.{suffix}"
        self.files[name] = content
        return name

    def _contents(self, thing: Any) -> dict[str, Any]:
        if isfunction(thing):
            return {}
        part: dict[str, Any] = {"fields": self._each(_fields(thing))}
        if isinstance(thing, Storable) and (fitted := _fitted(thing)):
            part["fitted"] = self._each(fitted)
        if isinstance(thing, Treatment) and hasattr(thing, "plan_"):
            thing.plan_.refuse_code("a nestfit file")
            text = serial.dump(thing.plan_, thing._score_table, {})
            part["plan"] = self._file(text.encode(), "json")
        return part

    def _each(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.encode(value) for name, value in values.items()}


def field_names(kind: Any) -> list[str]:
    """The fields of a kind of part in the format."""
    return [] if isfunction(kind) else list(signature(kind).parameters)


def _fields(thing: Any) -> dict[str, Any]:
    """A part's fields, without those that describe the training rows or the machine."""
    fields = {name: getattr(thing, name) for name in field_names(type(thing))}
    if isinstance(thing, Schema):  # columns are matched by their labels' text
        plain = str | int | float | tuple | datetime | np.generic
        fields["labels"] = tuple(x if isinstance(x, plain) else str(x) for x in thing.labels)
    if "memory" in fields:
        fields["memory"] = None
    if isinstance(fields.get("random_state"), np.random.RandomState):
        fields["random_state"] = None
    cv = fields.get("cv")
    if not (isinstance(cv, int | np.integer | str | None) or type(cv) in NAMES):
        # A new fit refuses this text. With None, it would take other folds in silence.
        fields["cv"] = f"{type(cv).__name__} (not saved: set cv again)"
    return fields


def _fitted(model: Storable) -> dict[str, Any]:
    """An estimator's fitted attributes, without those that a pickle also leaves out."""
    state = model._stored_attributes()
    if isinstance(model, Treatment):  # its JSON has these
        state.pop("plan_", None)
        state.pop("_score_table", None)
    private = {name: state[own] for name, own in PRIVATE.items() if own in state}
    return {name: value for name, value in state.items() if _is_fitted_name(name)} | private


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _described(thing: Any) -> str:
    if isinstance(thing, Stage):
        return f"the functions of the stage {thing.name!r}"
    if callable(thing) and hasattr(thing, "__name__"):
        return f"the function {thing.__name__}"
    return f"{type(thing).__name__}, from {type(thing).__module__.partition('.')[0]}"


class Reader:
    """Builds parts in turn. It calls only the constructors in `KINDS`, and imports nothing."""

    def __init__(self, files: dict[str, bytes], others: Sequence[Any]) -> None:
        self.parts: list[Any] = []
        self.files, self.others = files, others

    def decode(self, value: Any) -> Any:
        """The inverse of `Writer.encode`."""
        match value:
            case list():
                return list(map(self.decode, value))
            case {"part": position}:
                return self.parts[position]
            case {"other": position}:
                return self.others[position]
            case {"array": name}:
                return np.load(io.BytesIO(self.files[name]), allow_pickle=False)
            case {"scalar": name}:
                return self.decode({"array": name})[()]
            case {"bytes": name}:
                return self.files[name]
            case {"float": text}:
                return float(text)
            case {"tuple": items}:
                return tuple(self.decode(items))
            case {"set": items}:
                return frozenset(self.decode(items))
            case {"dict": pairs}:
                return dict(self.decode(pairs))
            case {"duration": text}:
                return pd.Timedelta(text)
            case {"instant": text}:
                return pd.Timestamp(text)
            case {"pandas": columns}:
                return tables.result_table(self.decode(columns), "pandas")
            case {"polars": columns}:
                return tables.result_table(self.decode(columns), "polars")
            case {"objects": items}:
                return np.array(self.decode(items), dtype=object)
            case dict():
                raise ValueError(f"{json.dumps(value)[:50]} is no value of the format")
        return value

    def add(self, part: dict[str, Any]) -> None:
        """Build the next part."""
        thing = KINDS[part["kind"]]
        if not isfunction(thing):
            fields, retired = part["fields"], RETIRED.get(part["kind"], ())
            thing = thing(**{k: self.decode(v) for k, v in fields.items() if k not in retired})
        for name, value in part.get("fitted", {}).items():
            vars(thing)[name if _is_fitted_name(name) else PRIVATE[name]] = self.decode(value)
        if "plan" in part:
            assert isinstance(thing, Treatment)
            plan, scores, _ = serial.load(self.files[part["plan"]])
            thing._adopt(replace(plan, schema=thing.schema_), scores)  # which has the types too
        elif isinstance(thing, NumericStep):
            thing._fold_fits = None
        self.parts.append(thing)
