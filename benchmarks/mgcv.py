"""The peer for the mean: an additive model from R's mgcv, which needs an Rscript on the PATH.

Each column with five values or more gets a smooth, and those most correlated with the response get smooths of
their pairs. The model is told the family, the groups and the noise's true autocorrelation. Its covariance is
the Bayesian one, with the allowance for having chosen the penalties.
"""

import subprocess
import tempfile
from itertools import combinations
from pathlib import Path

import joblib
import numpy as np
from public_data import cached
from scipy import special, stats

FUNCTION = """
suppressMessages(library(mgcv))
answer <- function(terms, family, rho, rows, points) {
  rows <- read.csv(text = rows); points <- read.csv(text = points)
  rows$group <- factor(rows$group); points$group <- rows$group[1]
  model <- suppressWarnings(bam(reformulate(terms, "y"), family, rows, rho = rho, discrete = TRUE))
  basis <- predict(model, points, type = "lpmatrix", discrete = FALSE)
  basis[, startsWith(colnames(basis), "s(group)")] <- 0
  covariance <- basis %*% vcov(model, unconditional = TRUE) %*% t(basis)
  cat(format(cbind(basis %*% coef(model), covariance), digits = 15), "\\n")
}
"""


class Region:
    """A 95% Gaussian region on the link's scale, with the methods of coverfold's."""

    def __init__(self, estimate, covariance, is_binary=False):
        self.estimate, self.covariance, self.is_binary = estimate, covariance, is_binary
        self.errors = np.sqrt(covariance.diagonal())

    def contrast(self, weights):
        weights = np.atleast_2d(weights)
        return Region(weights @ self.estimate, weights @ self.covariance @ weights.T)

    def intervals(self, reach=1.96):
        limits = self.estimate[:, None] + np.outer(self.errors, [-reach, reach])
        return special.expit(limits) if self.is_binary else limits

    def band(self):
        axes = self._axes()
        draws = np.random.default_rng(0).normal(size=(10_000, len(axes))) @ axes
        return self.intervals(np.quantile(abs(draws).max(axis=1), 0.95))

    def contains(self, means):
        """Errors along axes of next to no variance are forgiven."""
        errors = ((special.logit(means) if self.is_binary else means) - self.estimate) / self.errors
        scores = errors @ np.linalg.pinv(self._axes())
        return scores @ scores <= stats.chi2.ppf(0.95, len(scores))

    def _axes(self):
        variances, axes = np.linalg.eigh(self.covariance / np.outer(self.errors, self.errors))
        kept = variances > 1e-4
        return (axes[:, kept] * np.sqrt(variances[kept])).T


def terms(draw):
    """The bases are as large as the rows allow."""
    X, values = draw.X, draw.X.nunique()
    smooth = X.columns[values >= 5]
    size = np.clip(len(X) // (4 * len(smooth)), 4, 20)
    yield from (f"s({c}, bs = 'cr', k = {min(size, values[c])})" if c in smooth else c for c in X)

    strength = X.loc[:, values >= 10].apply(lambda column: abs(stats.spearmanr(column, draw.y).statistic))
    pairs = list(combinations(strength.nlargest(5 if len(X) >= 1000 else 3).index, 2))
    for a, b in pairs:
        yield f"ti({a}, {b}, k = {np.clip(int(np.sqrt(len(X) / 8 / len(pairs))) + 1, 4, 10)})"
    if draw.groups is not None:
        yield "s(group, bs = 're')"


@cached(ignore=["program"])
def run(digest, program):
    """The cache would store the whole program, tables and all, so it is given a digest instead."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fit.R").write_text(program)
        return subprocess.check_output(["Rscript", "fit.R"], text=True, cwd=folder)


def regions(draws):
    """One run of R answers all the draws, since it is slow to start."""

    def call(draw):
        rows = draw.X.assign(y=draw.y, group=0 if draw.groups is None else draw.groups)
        tables = ", ".join(
            f'"{table.to_csv(index=False, float_format="%.9g")}"' for table in (rows, draw.points)
        )
        family = "binomial" if draw.is_binary else "gaussian"
        return f'answer("{" + ".join(terms(draw))}", {family}(), {draw.rho}, {tables})'

    program = FUNCTION + "\n".join(map(call, draws))
    for draw, line in zip(draws, run(joblib.hash(program), program).splitlines(), strict=True):
        numbers = np.array(line.split(), float).reshape(-1, len(draw.points))
        region = Region(numbers[0], numbers[1:], draw.is_binary)
        yield region.contrast([-1, 1]) if draw.is_effect else region
