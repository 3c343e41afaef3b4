"""The user's own code, which a file names but cannot hold: a manifold, score, function or wrapped model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from coverfold.io.model.archive import Refusal
from coverfold.manifolds import Manifold

# The argument of `load` that takes back the code in each of these fields
ARGUMENTS = {name: name for name in ("manifold", "estimator", "score", "weighting", "f")} | {"shape": "score"}


@dataclass(frozen=True)
class AbsentModel:
    """Stands where someone else's model, or a score as it was passed, stood in a wrapper that was saved."""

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
    """The code that the file calls `label`, out of what `load` was `given` for it."""
    if argument in ("manifold", "score", "shape"):
        offered = {label_of(own): own for own in _each(given)}
        if argument == "shape":  # The shape may be absent, because answers come from the fitted score alone.
            return offered.get(label, AbsentModel(label))
        if label in offered:
            if argument == "score" and not hasattr(offered[label], "manifold"):
                raise Refusal(f"needs the {label} that was fitted, which is the model's score_")
            return offered[label]
    elif given is not None:
        if argument == "estimator" and label_of(given) != label:
            raise Refusal(f"holds the calibration of a {label}, but was given a {label_of(given)}")
        return given
    elif argument == "estimator":
        return AbsentModel(label)
    raise Refusal(
        f"needs {argument}={label}, which is code and so is not inside it; "
        f"give it back with coverfold.load(path, {argument}=...)"
    )


def _each(given: Any) -> Iterator[Any]:
    """The members of a list, or one object and any factors that it has, however they are nested."""
    if isinstance(given, list | tuple):
        for part in given:
            yield from _each(part)
    else:
        yield given
        yield from _each(getattr(given, "factors", ()) if isinstance(given, Manifold) else ())
