"""Decorators that let an estimator's methods take Dask data frames. Dask is imported only if one comes."""

import sys
import warnings
from collections.abc import Callable
from copy import copy
from functools import wraps
from inspect import signature
from typing import Any, TypeVar, cast

Arguments = dict[str, Any]
Method = TypeVar("Method", bound=Callable[..., Any])


def is_lazy(value: Any) -> bool:
    """Whether this is a Dask frame or series. It cannot be, unless the user has imported Dask."""
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(value, frames.DataFrame | frames.Series)


def gathers(method: Method) -> Method:
    """For a method that needs all its rows at once."""

    def call(model: Any, arguments: Arguments) -> Any:
        from coverfold.estimators.dask_frames import gather

        lazy = " and ".join(name for name, value in arguments.items() if is_lazy(value))
        warnings.warn(
            f"{method.__name__} needs all rows at once, so it gathers {lazy} in this process; "
            "pass only the columns that it needs, and a sample of the rows if they would not fit in memory",
            stacklevel=3,
        )
        return method(model, **gather(arguments))

    return _when_lazy(method, call)


def by_partition(method: Method) -> Method:
    """For a method that answers row by row."""

    def call(model: Any, arguments: Arguments) -> Any:
        from coverfold.estimators.dask_frames import map_rows

        # The copy keeps its fitted state if the model is fitted again before the answer is computed.
        return map_rows(getattr(copy(model), method.__name__), arguments, method.__name__)

    return _when_lazy(method, call)


def sets_by_partition(method: Method) -> Method:
    """For `predict_set`."""

    def call(model: Any, arguments: Arguments) -> Any:
        from coverfold.estimators.dask_frames import LazySets

        return LazySets(model, arguments)

    return _when_lazy(method, call)


def _when_lazy(method: Method, call: Callable[[Any, Arguments], Any]) -> Method:
    @wraps(method)
    def dispatch(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not any(map(is_lazy, (*args, *kwargs.values()))):
            return method(self, *args, **kwargs)
        signature(method).bind(self, *args, **kwargs)
        _, *names = signature(method).parameters
        return call(self, dict(zip(names, args, strict=False)) | kwargs)

    return cast(Method, dispatch)
