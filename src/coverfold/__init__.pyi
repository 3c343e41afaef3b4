# The public names. Type checkers read this file, and so does `__init__.py`, to load each on first use.

from . import datasets as datasets
from . import plots as plots
from .compute.errors import InputError as InputError
from .compute.errors import InputWarning as InputWarning
from .estimators.conformal_bound import ConformalBound as ConformalBound
from .estimators.conformal_forest import ConformalForest as ConformalForest
from .estimators.conformal_partition import ConformalPartition as ConformalPartition
from .estimators.conformal_pipeline import ConformalPipeline as ConformalPipeline
from .estimators.conformal_predictions import ConformalPredictions as ConformalPredictions
from .estimators.conformal_predictions import conformalize as conformalize
from .estimators.conformal_regressor import ConformalRegressor as ConformalRegressor
from .estimators.forest_regressor import ForestRegressor as ForestRegressor
from .estimators.likelihood_ratio import LikelihoodRatio as LikelihoodRatio
from .estimators.online_conformal import OnlineConformal as OnlineConformal
from .estimators.pnn_regressor import PNNRegressor as PNNRegressor
from .evaluation import evaluate as evaluate
from .io.model_file import load as load
from .io.model_file import save as save
from .manifolds import SPD as SPD
from .manifolds import Circle as Circle
from .manifolds import Coordinate as Coordinate
from .manifolds import Cylinder as Cylinder
from .manifolds import Euclidean as Euclidean
from .manifolds import Grassmann as Grassmann
from .manifolds import Manifold as Manifold
from .manifolds import PointError as PointError
from .manifolds import Product as Product
from .manifolds import Rotations as Rotations
from .manifolds import Simplex as Simplex
from .manifolds import Sphere as Sphere
from .manifolds import Stiefel as Stiefel
from .manifolds import Torus as Torus
from .manifolds import check_manifold as check_manifold
from .regions.covariance import HypothesisTest as HypothesisTest
from .regions.region import GaussianRegion as GaussianRegion
from .scores.base import Rows as Rows
from .scores.base import Score as Score
from .sets.prediction_sets import PredictionSet as PredictionSet
from .sets.prediction_sets import PredictionSets as PredictionSets
from .sets.results import Arc as Arc
from .sets.results import Bounds as Bounds
from .sets.results import Piece as Piece
from .sets.results import Radius as Radius

__version__: str
