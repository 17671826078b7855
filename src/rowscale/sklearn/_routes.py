"""A `fit` method that tries a route of ours, and else is the stock one."""

import copy
import logging
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import validate_data

Method = Callable[..., Any]

logger = logging.getLogger("rowscale")
# The small stock fits within a route may be patched too, and must stay as they are.
_is_within: ContextVar[bool] = ContextVar("rowscale_is_within_a_route", default=False)
_OF_THE_INPUT = "n_features_in_", "feature_names_in_"


class DeclinedError(Exception):
    """The stock fit must take this input, for the reason given."""


class Call(NamedTuple):
    model: Any  # a copy, so that the user's is untouched until the end
    stock_fit: Method
    X: Any
    y: Any
    sample_weight: Any
    options: dict[str, Any]  # the other arguments, such as routed metadata


def routed(
    route: Callable[[Call], str], stock_fit: Method, fallback: Method | None = None
) -> Method:
    """A route gives the call's model its fitted attributes, and returns its own description."""

    @wraps(stock_fit)  # metadata routing reads the signature
    def fit(
        self: Any, X: Any, y: Any, sample_weight: Any = None, *more: Any, **options: Any
    ) -> Any:
        if not _is_within.get():
            call = Call(copy.copy(self), stock_fit, X, y, sample_weight, options)
            try:
                way = _take(route, call, more)
            except DeclinedError as reason:
                logger.debug("%s: the stock fit (%s)", type(self).__name__, reason)
            else:
                logger.debug("%s: %s", type(self).__name__, way)
                validate_data(
                    self, X, y, skip_check_array=True
                )  # notes the features, or raises
                skipped = {*self.get_params(deep=False), *_OF_THE_INPUT}
                vars(self).update(
                    {k: x for k, x in vars(call.model).items() if k not in skipped}
                )
                return self
            if getattr(call.model, "cv", None) is not getattr(self, "cv", None):
                return _with_cv(self, call.model.cv, fallback or stock_fit, call)
        return (fallback or stock_fit)(self, X, y, sample_weight, *more, **options)

    return fit


def _take(route: Callable[[Call], str], call: Call, more: tuple[Any, ...]) -> str:
    if more:
        raise DeclinedError("it has further arguments")
    token = _is_within.set(True)
    try:
        with np.errstate(all="ignore"):
            return route(call)
    finally:
        _is_within.reset(token)


def _with_cv(model: Any, cv: Any, fit: Method, call: Call) -> Any:
    """The route has used up the model's own splits, and left these in their place."""
    own, model.cv = model.cv, cv
    try:
        return fit(model, call.X, call.y, call.sample_weight, **call.options)
    finally:
        model.cv = own
