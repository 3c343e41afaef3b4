"""Saving and loading models, without pickle."""

import json
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from coverfold import __version__
from coverfold.io.atomic import StrPath, atomic_write
from coverfold.io.model.archive import Refusal, read_archive, write_archive
from coverfold.io.model.classes import is_model
from coverfold.io.model.outside import take_back
from coverfold.io.model.reading import Reader
from coverfold.io.model.writing import Writer


def save(model: Any, path: StrPath, *, description: Any = None, inputs: Iterable[StrPath] = ()) -> None:
    """Write a fitted model to one file, which appears whole or not at all.

    Code is never stored. If the model uses a manifold class, a weighting function or a wrapped model that is
    not coverfold's, a warning says so, and `load` takes it back.

    Parameters
    ----------
    description
        Anything that JSON can hold, to keep beside the model. `load_described` returns it.
    inputs
        Files or folders that `path` must not overwrite.
    """
    if not is_model(model):
        raise ValueError(
            f"save takes one of coverfold's own estimators and then a path; got a {type(model).__name__}"
        )
    if isinstance(model, BaseEstimator):
        check_is_fitted(model)
    writer = Writer()
    try:
        document = {"written_by": __version__, "description": description, "model": writer.write(model)}
        document = json.loads(json.dumps(document, allow_nan=False))
        # Whatever `load` would refuse is refused now, while the model still exists.
        Reader(writer.arrays, lambda *key: writer.outside[key]).read(document["model"])
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"cannot save {path}: {error}") from error
    try:
        with atomic_write(path, inputs) as file:
            write_archive(file, document, writer.arrays)
    except Refusal as refusal:
        raise ValueError(f"cannot save {path}: the model {refusal}") from None
    for argument, label in writer.outside:
        what = "the wrapped model" if argument == "estimator" else f"the {argument}"
        warnings.warn(
            f"{what}, {label}, is not inside {path}, which stores no code; "
            f"keep it, and give it back with coverfold.load(path, {argument}=...)",
            stacklevel=2,
        )


def load(path: StrPath, *, manifold: Any = None, weighting: Any = None, estimator: Any = None) -> Any:
    """Read a model that `save` wrote. No code from the file is run.

    A file that is cut short, altered, oversized or newer than this release raises a `ValueError`.

    Parameters
    ----------
    manifold, weighting, estimator
        The code that `save` said was not inside the file: the user's own manifold, the weighting function of
        a `PNNRegressor`, or the model in a `ConformalRegressor`.
    """
    return load_described(path, manifold=manifold, weighting=weighting, estimator=estimator)[0]


def load_described(path: StrPath, **given: Any) -> tuple[Any, Any]:
    """As `load`, but the model and the `description` that was saved with it, which is not checked."""
    unused = {argument for argument, code in given.items() if code is not None}

    def find(argument: str, label: str) -> Any:
        unused.discard(argument)
        return take_back(argument, label, given.get(argument))

    with Path(path).open("rb") as file:
        try:
            document, arrays = read_archive(file)
            model, description = Reader(arrays, find).read(document["model"]), document["description"]
            if not is_model(model):
                raise Refusal("is damaged or was altered: it holds no estimator")
        except Refusal as refusal:
            raise ValueError(f"{path} {refusal}") from None
        except MemoryError:
            raise
        except Exception as error:  # Parsers and constructors fail in many ways on arbitrary bytes.
            raise ValueError(f"{path} is damaged or was altered: {error}") from error
    if unused:
        raise ValueError(f"{path} holds its own {min(unused)}, or needs none; load it without that argument")
    return model, description
