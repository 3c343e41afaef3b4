"""The user's own code, which a file names but cannot hold: a manifold, score, function or wrapped model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from coverfold.io.model.archive import Refusal
from coverfold.manifolds import Manifold

ARGUMENTS = ("manifold", "estimator", "score", "weighting", "f")  # Of `load`


@dataclass(frozen=True)
class AbsentModel:
    """Stands where someone else's model stood in a wrapper that was saved."""

    label: str

    def predict(self, X: Any) -> NoReturn:
        """Say how to put the model back."""
        raise ValueError(
            f"the wrapped model, {self.label}, is not inside the file, which holds only its calibration; "
            "give it back with coverfold.load(path, estimator=...)"
        )


def label_of(code: Any) -> str:
    """How a file names the user's code, alike in every process."""
    if isinstance(code, AbsentModel):
        return code.label
    if isinstance(code, Manifold):
        text = repr(code) if type(code).__repr__ is not object.__repr__ else type(code).__name__
        return f"{text} of dimension {code.dim} and shape {code.shape}"
    return getattr(code, "__name__", type(code).__name__)


def take_back(argument: str, label: str, given: Any) -> Any:
    """The code that the file calls `label`, out of what `load` was `given` as that argument."""
    if argument == "manifold":
        offered = {label_of(own): own for own in _own_manifolds(given)}
        if label in offered:
            return offered[label]
    elif given is not None:
        if argument == "estimator" and label_of(given) != label:
            raise Refusal(f"holds the calibration of a {label}, but was given a {label_of(given)}")
        if argument == "score" and not (label_of(given) == label and hasattr(given, "manifold")):
            raise Refusal(f"needs the fitted {label}, which is the calibration's score_")
        return given
    elif argument == "estimator":
        return AbsentModel(label)
    raise Refusal(
        f"needs {argument}={label}, which is code and so is not inside it; "
        f"give it back with coverfold.load(path, {argument}=...)"
    )


def _own_manifolds(given: Any) -> Iterator[Manifold]:
    if isinstance(given, list | tuple):
        for part in given:
            yield from _own_manifolds(part)
    elif isinstance(given, Manifold):
        yield given
        yield from _own_manifolds(getattr(given, "factors", ()))
