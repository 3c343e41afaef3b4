# The public names. Type checkers read this file, and so does `__init__.py`, to load each on first use.

from . import datasets as datasets
from . import plots as plots
from .conformal.bound import ConformalBound as ConformalBound
from .conformal.forest import ConformalForest as ConformalForest
from .conformal.online import OnlineConformal as OnlineConformal
from .conformal.partition import ConformalPartition as ConformalPartition
from .conformal.sets import PredictionSets as PredictionSets
from .conformal.shift import LikelihoodRatio as LikelihoodRatio
from .conformal.wrapping.predictions import ConformalPredictions as ConformalPredictions
from .conformal.wrapping.wrapper import ConformalRegressor as ConformalRegressor
from .conformal.wrapping.wrapper import conformalize as conformalize
from .evaluation import evaluate as evaluate
from .gaussian.forest import ForestRegressor as ForestRegressor
from .gaussian.pnn import PNNRegressor as PNNRegressor
from .gaussian.region import GaussianRegion as GaussianRegion
from .io.model_file import load as load
from .io.model_file import save as save
from .manifolds import SPD as SPD
from .manifolds import Circle as Circle
from .manifolds import Cylinder as Cylinder
from .manifolds import Euclidean as Euclidean
from .manifolds import Grassmann as Grassmann
from .manifolds import Manifold as Manifold
from .manifolds import Product as Product
from .manifolds import Rotations as Rotations
from .manifolds import Simplex as Simplex
from .manifolds import Sphere as Sphere
from .manifolds import Stiefel as Stiefel
from .manifolds import Torus as Torus
from .manifolds import check_manifold as check_manifold

__version__: str
