"""Saving and loading models, without pickle."""

import json
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sklearn.utils.validation import check_is_fitted

from coverfold import __version__
from coverfold.compute.arrays import require
from coverfold.io.atomic import StrPath, atomic_write
from coverfold.io.model.archive import Refusal, read_archive, write_archive
from coverfold.io.model.format_1 import translate
from coverfold.io.model.outside import ARGUMENTS, take_back
from coverfold.io.model.reading import Reader
from coverfold.io.model.records import ESTIMATORS, RECORDS, UPGRADES, kind_of
from coverfold.io.model.writing import Writer

_WITH_COLUMNS = ("table_model/", "series_model/")  # The command line's records
_CODE = {"estimator": "wrapped model", "weighting": "function", "f": "function"}  # In a warning's words


def save(model: Any, path: StrPath, *, description: Any = None, inputs: Iterable[StrPath] = ()) -> None:
    """Write a fitted model to one file, which appears whole or not at all.

    Code is never stored. If the model uses a manifold, a score, a function or a wrapped model that is not
    coverfold's, a warning says so, and `load` takes it back.

    Parameters
    ----------
    model
        Any of coverfold's estimators, fitted.
    path
        The file to write or replace.
    description
        Anything that JSON can hold, to keep beside the model. `coverfold.io.model_file.load_described`
        returns it.
    inputs
        Files or folders that `path` must not overwrite.

    Examples
    --------
    >>> cf.save(cf.PNNRegressor().fit(X, y), "model.coverfold")
    """
    if kind_of(model) not in ESTIMATORS:
        raise ValueError(
            f"save takes one of coverfold's own estimators and then a path; got a {type(model).__name__}"
        )
    if hasattr(model, "fit"):
        check_is_fitted(model)
    write_model(model, path, description, inputs)


def write_model(model: Any, path: StrPath, description: Any, inputs: Iterable[StrPath]) -> None:
    """Write an estimator, or the command line's record that holds one."""
    writer = Writer()
    try:
        document = {"written_by": __version__, "description": description, "model": writer.write(model)}
        document = json.loads(json.dumps(document, allow_nan=False))
        # Whatever `load` would refuse is refused now, while the model still exists.
        Reader(writer.arrays, lambda *key: writer.outside[key]).read(document["model"])
        with atomic_write(path, inputs) as file:
            write_archive(file, document, writer.arrays)
    except Refusal as refusal:
        raise ValueError(f"cannot save {path}: the model {refusal}") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"cannot save {path}: {error}") from error
    for argument, label in writer.outside:
        if argument == "shape":  # Only its fitted copy is needed.
            continue
        what = _CODE.get(argument, argument)
        value = "<the calibration's score_>" if argument == "score" else "..."
        warnings.warn(
            f"the {what}, {label}, is not inside {path}, which stores no code; "
            f"keep it, and give it back with coverfold.load(path, {argument}={value})",
            stacklevel=3,
        )


def load(
    path: StrPath,
    *,
    manifold: Any = None,
    estimator: Any = None,
    score: Any = None,
    weighting: Any = None,
    f: Any = None,
) -> Any:
    """Read a model that `save` wrote. No code from the file is run.

    Files of earlier releases open too, and give the answers that they gave then. A file that is cut short,
    altered, oversized or newer than this release raises a `ValueError`.

    Parameters
    ----------
    path
        A file that `save` or `coverfold fit` wrote.
    manifold, estimator, score, weighting, f
        The code that `save` said was not inside the file: your own `Manifold`, the model in a
        `ConformalRegressor`, your own `Score` as it was fitted (the calibration's `score_`), or the function
        of a `PNNRegressor` or of a `ConformalBound`.

    Returns
    -------
    The fitted estimator.

    Examples
    --------
    >>> cf.save(cf.PNNRegressor(k=3).fit(X, y), "model.coverfold")
    >>> cf.load("model.coverfold")
    PNNRegressor(k=3)
    """
    given = {"manifold": manifold, "estimator": estimator, "score": score, "weighting": weighting, "f": f}
    return load_described(path, **given)[0]


def load_described(path: StrPath, **given: Any) -> tuple[Any, Any]:
    """As `load`, but the model and the `description` that was saved with it, which is not checked."""
    return read_model(path, given, with_columns=False)


def read_model(path: StrPath, given: dict[str, Any], *, with_columns: bool) -> tuple[Any, Any]:
    """The estimator, or `with_columns` the command line's record if the file has one; and the description."""
    unused = {argument for argument, code in given.items() if code is not None}

    def find(argument: str, label: str) -> Any:
        unused.discard(ARGUMENTS[argument])
        return take_back(argument, label, given.get(ARGUMENTS[argument]))

    document: dict[str, Any] = {}
    with Path(path).open("rb") as file:
        try:
            document, arrays = read_archive(file)
            node = translate(document) if document["coverfold_format"] == 1 else document["model"]
            is_table = node["record"] in RECORDS | UPGRADES and node["record"].startswith(_WITH_COLUMNS)
            if is_table and not with_columns:
                node, is_table = node["fields"]["model"], False
            model, description = Reader(arrays, find).read(node), document["description"]
            require(kind_of(model.estimator if is_table else model) in ESTIMATORS, "an estimator")
        except Refusal as refusal:
            raise ValueError(f"{path} {refusal}") from None
        except MemoryError:
            raise
        except Exception as error:  # Parsers and constructors fail in many ways on arbitrary bytes.
            raise ValueError(f"{path} {_likely_cause(document)}: {error}") from error
    if unused:
        raise ValueError(f"{path} holds its own {min(unused)}, or needs none; load it without that argument")
    return model, description


def _likely_cause(document: dict[str, Any]) -> str:
    """A later release may add a kind of record to the same format."""
    writer = str(document.get("written_by"))[:40]
    theirs, ours = ([int(part) for part in re.findall("[0-9]+", text)[:3]] for text in (writer, __version__))
    if theirs > ours:
        return f"is newer than this coverfold, {__version__}; upgrade to {writer}"
    return "is damaged or was altered"
