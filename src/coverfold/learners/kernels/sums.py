"""Sums of the Gaussian kernel exp(−distance²/2h²), all on one vectorised exponential.

Coordinates are subtracted before they are scaled or squared, so sums keep full precision far from zero.
"""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from coverfold.compute.arrays import Array, packed, require, require_indices
from coverfold.compute.jit import vector_kernel
from coverfold.compute.threads import map_workers
from coverfold.learners.kernels.tree import LEAF_ROWS, KernelTree

_HALF_LOG2_E = float(0.5 / np.log(2))
_RUN_ROWS = 8 * LEAF_ROWS  # Rows that are worked on together, and fit the first-level cache
_REACH = 76.0  # Kernels below 2^−76 cannot change a sum of at least 1, even ten million together
_SLACK = 1e-9  # Far more than the relative rounding error of a bound
_TASK_PAIRS, _MOST_TASKS = 2_000_000, 64


def weighted_sums(points: Array, centres: Array, rows: Array, weights: Array, bandwidths: Array) -> Array:
    """`(m, k)`: Σⱼ weights[i, j] · exp(−|points[i, l] − centres[rows[i, j]]|² / (2 · bandwidths[i, j]²)).

    `points` is `(m, k, D)`, `centres` `(n, D)`, and the others `(m, r)`. It runs on the calling thread.
    """
    points, centres, weights, bandwidths = (packed(a, float) for a in (points, centres, weights, bandwidths))
    rows = packed(rows, np.int32)
    require(rows.shape == weights.shape == bandwidths.shape, "a weight and a bandwidth for each kernel")
    require(points.shape[::2] == (len(rows), centres.shape[1]), "points that match their kernels")
    require_indices("rows", rows, len(centres))
    # Kernels of weight zero fill the last vector, which would otherwise be left to a scalar loop.
    scratch = np.zeros((centres.shape[1] + 3, -(-rows.shape[1] // 16) * 16))
    sums = np.empty(points.shape[:2])
    _weighted_sums(
        points, centres, rows, weights, bandwidths, scratch[3:], scratch[0], scratch[1], scratch[2], sums
    )
    return sums


def symmetric_sums(tree: KernelTree, n_jobs: int | None) -> Array:
    """Each point's kernel sum over its cell, itself included. Each pair is evaluated once."""
    leaves = np.flatnonzero(tree.links[:, 2] == np.arange(len(tree.links)) + 1)
    cells = np.searchsorted(tree.roots, leaves, "right") - 1
    starts, ends = tree.links[leaves, 0], tree.offsets[cells + 1]
    # The cuts depend on the data alone, and parts are added in order, so workers cannot change a bit.
    pairs = np.concatenate([[0], np.cumsum((tree.links[leaves, 1] - starts) * (ends - starts))])
    count = min(1 + pairs[-1] // _TASK_PAIRS, _MOST_TASKS)
    cuts = sorted(set(np.searchsorted(pairs, np.arange(count + 1) * pairs[-1] // count).tolist()))
    tasks = [(leaves[a:b], cells[a:b], starts[a], ends[b - 1]) for a, b in pairwise(cuts)]
    sums = np.zeros(tree.offsets[-1])
    for (*_, start, stop), part in zip(tasks, map_workers(partial(_part, tree), tasks, n_jobs), strict=True):
        sums[start:stop] += part
    return sums


def exact_sums(
    tree: KernelTree, sums: Array, cells: Array, points: Array, tie: float, *, tails: bool = False
) -> tuple[Array, Array]:
    """Each point's kernel sum S in its cell, and how many of the `sums` there it lifts past (1 + S)(1 + tie).

    S is exact to the rounding of 1 + S; with `tails`, which is slower, also where it is far below 1.
    """
    totals, lifted = np.empty(len(cells)), np.empty(len(cells), np.int64)
    size, reach = _largest(tree, cells), 1023.0 if tails else _REACH
    _exact_sums(tree, sums, cells, points, tie, reach, _no_runs(size), np.empty(size), totals, lifted)
    return totals, lifted


def compare_sums(tree: KernelTree, cells: Array, points: Array, below: Array, above: Array) -> Array:
    """−1 where a point's 1 + S is surely under `below`, 1 where surely over `above`, and otherwise 0."""
    sides = np.zeros(len(cells), np.int8)
    _compare_sums(tree, cells, points, below, above, np.empty(LEAF_ROWS), sides)
    return sides


def _part(tree: KernelTree, task: tuple[Array, Array, int, int]) -> Array:
    leaves, cells, start, stop = task
    part, point = np.zeros(stop - start), np.empty(len(tree.columns))
    _add_pairs(tree, leaves, cells, _no_runs(_largest(tree, cells)), point, np.empty(_RUN_ROWS), part)
    return part


def _largest(tree: KernelTree, cells: Array) -> int:
    return int((tree.offsets[cells + 1] - tree.offsets[cells]).max(initial=0))


def _no_runs(rows: int) -> Array:
    return np.empty((rows // LEAF_ROWS + 1, 2), np.int64)


def _write_exponent(_context: Any, _exponent: Any) -> Any:
    """2^n for a whole float n, by writing n into the exponent's bits; 0 for n = −1023."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        biased = builder.fadd(arguments[0], context.get_constant(types.float64, 2.0**52 + 1023))
        bits = builder.bitcast(biased, context.get_value_type(types.int64))
        return builder.bitcast(builder.shl(bits, context.get_constant(types.int64, 52)), biased.type)

    return types.float64(types.float64), generate


_power_of_two: Any = intrinsic(_write_exponent)


@vector_kernel
def _decay(t: float) -> float:
    """2^−t for t ≥ 0, within 1e-15. The polynomial interpolates 2^f at Chebyshev nodes of [−½, ½]."""
    t = t if t < 1023.0 else 1023.0
    whole = np.rint(-t)
    f = -t - whole
    g = f * f
    even = 1.5403530441736050e-04 + g * (1.321544258792169e-06 + g * 7.072585949269224e-09)
    odd = 1.3333558230164974e-03 + g * (1.5252657260200837e-05 + g * 1.0208690299958306e-07)
    even = 1.0 + g * (0.24022650695910097 + g * (0.009618129107606888 + g * even))
    odd = 0.69314718055995 + g * (0.05550410866444772 + g * odd)
    return (even + f * odd) * _power_of_two(whole)


@vector_kernel
def _squares(point: Array, columns: Array, start: int, stop: int, out: Array) -> None:
    """Squared distances to a run of rows, three coordinates at a pass. Unsigned indices let it vectorise."""
    first, count, width = np.uint64(start), np.uint64(stop - start), len(point)
    for d in range(0, width, 3):
        e, f = min(d + 1, width - 1), min(d + 2, width - 1)
        x, y, z = point[d], point[e], point[f]
        if d == 0 and width >= 3:
            for j in range(count):
                a, b, c = columns[d, first + j] - x, columns[e, first + j] - y, columns[f, first + j] - z
                out[j] = a * a + b * b + c * c
        else:
            for j in range(count):
                a, b, c = columns[d, first + j] - x, columns[e, first + j] - y, columns[f, first + j] - z
                out[j] = (
                    (out[j] if d else 0.0) + a * a + (b * b if e > d else 0.0) + (c * c if f > e else 0.0)
                )


@vector_kernel
def _weighted_sums(
    points: Array, centres: Array, rows: Array, weights: Array, bandwidths: Array,
    columns: Array, heights: Array, rates: Array, squares: Array, sums: Array,
) -> None:  # fmt: skip
    first: Any = np.int64(0)  # A literal would have `_squares` compiled a second time.
    for i in range(len(rows)):
        used = first
        for j in range(rows.shape[1]):
            if weights[i, j] != 0:
                for d in range(len(columns)):
                    columns[d, used] = centres[np.uint32(rows[i, j]), d]
                heights[used] = weights[i, j]
                rates[used] = _HALF_LOG2_E / (bandwidths[i, j] * bandwidths[i, j])
                used += 1
        while used % 16:
            heights[used] = 0.0
            used += 1
        for k in range(points.shape[1]):
            _squares(points[i, k], columns, first, used, squares)
            total = 0.0
            for j in range(used):
                total += heights[j] * _decay(rates[j] * squares[j])
            sums[i, k] = total


@vector_kernel
def _runs_in_reach(
    tree: KernelTree, cell: int, node: int, low: Array, high: Array, reach: float, runs: Array
) -> int:
    """List the runs of the cell's rows, from `node` on, whose kernels reach a box. Returns their number."""
    links, boxes, count = tree.links, tree.boxes, 0
    while node < tree.roots[cell + 1]:
        nearest = 0.0
        for d in range(len(low)):
            gap = max(boxes[node, 0, d] - high[d], low[d] - boxes[node, 1, d], 0.0)
            nearest += gap * gap
        if nearest * tree.rates[cell] > reach:
            node = links[node, 2]
            continue
        if links[node, 2] == node + 1:
            if (
                not count
                or runs[count - 1, 1] < links[node, 0]
                or links[node, 1] - runs[count - 1, 0] > _RUN_ROWS
            ):
                runs[count, 0] = links[node, 0]
                count += 1
            runs[count - 1, 1] = links[node, 1]
        node += 1
    return count


@vector_kernel
def _add_pairs(
    tree: KernelTree, leaves: Array, cells: Array, runs: Array, point: Array, values: Array, part: Array
) -> None:
    """Add each kernel between a row of these leaves and a row of the same or a later leaf to both sums."""
    columns, origin = tree.columns, tree.links[leaves[0], 0]
    for at in range(len(leaves)):
        leaf, rate = leaves[at], tree.rates[cells[at]]
        first, last = tree.links[leaf, 0], tree.links[leaf, 1]
        low, high = tree.boxes[leaf, 0], tree.boxes[leaf, 1]
        count = _runs_in_reach(tree, cells[at], leaf + 1, low, high, _REACH, runs)
        runs[count, 0], runs[count, 1] = first, last
        for run in range(count + 1):
            start, stop = runs[run, 0], runs[run, 1]
            shift = np.uint64(start - origin)
            for i in range(first, last):
                for d in range(len(point)):
                    point[d] = columns[d, i]
                _squares(point, columns, start, stop, values)
                total = 0.0
                for j in range(np.uint64(stop - start)):
                    value = _decay(rate * values[j])
                    total += value
                    part[shift + j] += value
                if run < count:  # Within the leaf, each pair is met from both ends.
                    part[i - origin] += total


@vector_kernel
def _evaluate(point: Array, columns: Array, start: int, stop: int, rate: float, values: Array) -> float:
    """The sum of the kernels of a run of rows, which are left in `values`."""
    _squares(point, columns, start, stop, values)
    total = 0.0
    for j in range(stop - start):
        values[j] = _decay(rate * values[j])
        total += values[j]
    return total


@vector_kernel
def _exact_sums(
    tree: KernelTree, sums: Array, cells: Array, points: Array, tie: float, reach: float,
    runs: Array, values: Array, totals: Array, lifted: Array,
) -> None:  # fmt: skip
    for i in range(len(cells)):
        cell, point, total = cells[i], points[i], 0.0
        origin = tree.offsets[cell]
        count = _runs_in_reach(tree, cell, tree.roots[cell], point, point, reach, runs)
        for run in range(count):
            start, stop = runs[run, 0], runs[run, 1]
            total += _evaluate(point, tree.columns, start, stop, tree.rates[cell], values[start - origin :])
        limit, passed = (1 + total) * (1 + tie), 0
        for run in range(count):
            for j in range(np.uint64(runs[run, 0]), np.uint64(runs[run, 1])):
                passed += (sums[j] <= limit) & (sums[j] + values[j - np.uint64(origin)] > limit)
        totals[i], lifted[i] = total, passed


@vector_kernel
def _compare_sums(
    tree: KernelTree, cells: Array, points: Array, below: Array, above: Array, values: Array, sides: Array
) -> None:
    """Walk the tree again and again, opening the nodes whose bounds differ by more than a falling gap.

    The kernel is convex in the squared distance, whose mean over a node is known. So the node's mean kernel
    is at least the kernel of that mean (Jensen), and at most the chord between the box's two extremes.
    """
    links, boxes, columns = tree.links, tree.boxes, tree.columns
    for i in range(len(cells)):
        cell, point, gap = cells[i], points[i], below[i] / 8
        rate, budget = tree.rates[cell], tree.offsets[cell + 1] - tree.offsets[cell]
        while budget > 0:
            node, least, most = tree.roots[cell], 1.0, 1.0
            while node < tree.roots[cell + 1]:
                near, mean, far = 0.0, tree.spreads[node], 0.0
                for d in range(len(point)):
                    a, b = point[d] - boxes[node, 0, d], boxes[node, 1, d] - point[d]
                    inner, centre, outer = min(a, b, 0.0), a - boxes[node, 2, d], max(a, b)
                    near, mean, far = near + inner * inner, mean + centre * centre, far + outer * outer
                rows, top = links[node, 1] - links[node, 0], _decay(rate * near)
                share = (mean - near) / (far - near) if far > near else 0.0
                lower = rows * _decay(rate * mean)
                upper = rows * (top - share * (top - _decay(rate * far)))
                budget -= 8
                if upper - lower <= gap:
                    least, most, node = least + lower, most + upper, links[node, 2]
                    continue
                if links[node, 2] == node + 1:
                    total = _evaluate(point, columns, links[node, 0], links[node, 1], rate, values)
                    least, most, budget = least + total, most + total, budget - rows
                node += 1
            if most * (1 + _SLACK) < below[i] or least * (1 - _SLACK) > above[i]:
                sides[i] = 1 if least > above[i] else -1
                break
            if least >= below[i] and most <= above[i]:
                break
            gap = min(gap, most - least) / 8
