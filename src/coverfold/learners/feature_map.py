"""From a user's table to the features that a learner sees."""

from dataclasses import dataclass
from typing import Self

from coverfold.compute.arrays import Array, require
from coverfold.inputs.covariates import Covariates
from coverfold.learners.features import Features


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """The columns of a table, and the features that are made of them."""

    covariates: Covariates
    features: Features

    def __post_init__(self) -> None:
        require(self.features.width == len(self.covariates), "features of these covariates")

    @classmethod
    def learn(cls, covariates: Covariates, values: Array, *, coded: bool = False) -> Self:
        """From the learning rows."""
        return cls(covariates, Features.learn(covariates, values, coded=coded))
