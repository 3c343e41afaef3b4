"""Jumps and oblique directions, which waves along the features would need many terms to follow."""

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.jit import vector_kernel
from coverfold.learners.series.axes import Axes

_SEARCHED_AXES = 6
_MOST_EDGES = 8
_LEAST_SIDE = 10  # Rows on each side of an edge, so that an outlier makes none.
_GATE_PRICE = 5.0
_LEAST_SCORE = 16.0
_WINDOW = 100


def find_jumps(
    axes: Axes, relevance: Array, features: Array, scales: Array, white: Array, residuals: Array
) -> list[Axes]:
    """Places along the relevant axes where a smooth fit's residuals show a jump, the clearest first.

    The fit's hat matrix is `white @ white.T`, and its `residuals` have unit variance, on rows that were
    multiplied by `scales`. A jump's height may vary, so it is tried in a product with each `gate`: a
    constant, another axis or an earlier edge.
    """
    searched = [j for j in np.argsort(-relevance, kind="stable") if axes.degree[j] > 7][:_SEARCHED_AXES]
    positions, coordinates = axes.positions(features), axes.coordinates(features)
    orders = {j: np.argsort(positions[j]) for j in searched}
    gating = [j for j in np.argsort(-relevance, kind="stable")[:4] if relevance[j] > 0.02 * relevance.max()]
    slopes = {j: coordinates[j] - coordinates[j].mean() for j in gating}
    sides: list[tuple[int, Array]] = []
    edges: list[Axes] = []
    while searched and len(edges) < _MOST_EDGES and len(features) > 2 * _LEAST_SIDE:
        gates = {
            j: [scales] + [scales * gate for k, gate in [*slopes.items(), *sides[:3]] if k != j]
            for j in searched
        }
        scores = {j: _scores(positions[j], orders[j], gates[j], white, residuals) for j in searched}
        best = max(searched, key=lambda j: scores[j].max())
        if scores[best].max() < _LEAST_SCORE + 4 * (residuals.shape[1] - 1) ** 0.5:
            break
        centre, width = _locate(positions[best, orders[best]], scores[best])
        edges.append(axes.edge(best, centre, width))
        side = edges[-1].coordinates(features)[0]
        for gate in gates[best]:
            white, residuals = _absorb(side * gate, white, residuals)
        sides.append((best, side - side.mean()))
    return edges


def _scores(positions: Array, order: Array, gates: list[Array], white: Array, residuals: Array) -> Array:
    """Twice the log likelihood ratio for a jump after each row in `order` but the last."""
    count, outputs = residuals.shape
    ordered, scores = residuals[order], np.zeros(count)
    for number, gate in enumerate(gates):
        unexplained = np.empty(count)
        _unexplained(white, order, gate, np.zeros(white.shape[1], np.float32), unexplained)
        sums = np.cumsum(ordered * gate[order, None], axis=0)
        ratios = (sums**2).sum(axis=1) / np.maximum(unexplained, 1e-4 * (gate @ gate))
        scores += np.maximum(ratios - (outputs - 1) - (_GATE_PRICE if number else 0), 0)
    # Where the noise is larger than usual, so are chance jumps.
    energy, rows = np.cumsum((ordered**2).mean(axis=1)), np.arange(count)
    first, last = np.maximum(rows - _WINDOW, 0), np.minimum(rows + _WINDOW, count - 1)
    scores /= np.maximum((energy[last] - energy[first]) / (last - first), 1)
    scores[:_LEAST_SIDE] = scores[-_LEAST_SIDE:] = 0
    return np.where(np.diff(positions[order]) > 0, scores[:-1], 0)


def _locate(positions: Array, scores: Array) -> tuple[float, float]:
    """The centre and width of a tanh that follows the chance of being past the jump."""
    peak = int(scores.argmax())
    near = slice(max(peak - _WINDOW, 0), min(peak + _WINDOW, len(scores)))
    gaps = np.diff(positions)[near]
    middles, unit = positions[near] + gaps / 2, gaps.max()
    chances = np.exp((scores[near] - scores[peak]) / 2) * gaps
    centre = np.average(middles, weights=chances)
    variance = np.average(((middles - centre) / unit) ** 2 + (gaps / unit) ** 2 / 12, weights=chances)
    return float(centre), float(1.1 * unit * np.sqrt(variance))


def _absorb(term: Array, white: Array, residuals: Array) -> tuple[Array, Array]:
    """The same fit with one more, unpenalised, term."""
    new = term - white @ (term.astype(np.float32) @ white)
    if new @ term <= 1e-3 * (term @ term):  # The fit has it already, as far as float32 can tell.
        return white, residuals
    size = np.sqrt(new @ term)
    new /= size
    return np.column_stack([white, new.astype(np.float32)]), residuals - np.outer(
        new, term @ residuals / size
    )


@vector_kernel
def _unexplained(white: Array, order: Array, gate: Array, sums: Array, out: Array) -> None:
    """For each i, bᵀ(I − H)b, where b is `gate` on the rows `order[:i + 1]` and zero elsewhere."""
    total = 0.0
    for i in range(len(order)):
        row, weight = white[order[i]], np.float32(gate[order[i]])
        explained = np.float32(0)
        for k in range(len(sums)):
            sums[k] += weight * row[k]
            explained += sums[k] * sums[k]
        total += gate[order[i]] ** 2
        out[i] = total - explained


def oblique_direction(slopes: Array) -> Array | None:
    """The direction along which `(axes, samples)` slopes vary most, if it stands out and is no axis."""
    values, vectors = np.linalg.eigh(np.cov(slopes))
    direction = vectors[:, -1]
    if values[-1] <= 2.5 * values[-2] or abs(direction).max() > 0.97:
        return None
    return np.where(abs(direction) > 0.1 * abs(direction).max(), direction, 0)
