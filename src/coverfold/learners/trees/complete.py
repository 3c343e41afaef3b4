"""Complete trees for boosting. A node tries a random cut in every column, in one vector operation."""

from typing import Any, NamedTuple, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from coverfold.compute.arrays import Array
from coverfold.compute.jit import kernel, vector_kernel
from coverfold.learners.effort import Effort

LANES = 16
_F = np.float32
_BLOCK = 64
_PENALTY = _F(3)  # Rows with no error that every node is taken to have
_CLIP = _F(4)  # In mean errors: larger ones pull no harder, as under Huber's loss.


class Trees(NamedTuple):
    """Trees laid end to end, with 2^depth entries each.

    Node 1 is the root, and node i has the children 2i and 2i + 1. The leaves' `values` count from 0.
    """

    depths: Array
    feature: Array
    threshold: Array
    values: Array

    @classmethod
    def blank(cls, count: int, depth: int) -> Self:
        """Room for so many trees."""
        size = count << depth
        return cls(np.full(count, depth), np.zeros(size, np.uint16), np.zeros(size, _F), np.zeros(size, _F))


def boost(
    table: Array, errors: Array, run: tuple[int, int], trees: Trees, effort: Effort, mixes: Array, seed: int
) -> Trees:
    """Fill in the trees, and take their fit from every row's error.

    They learn from a `run` of rows, a start and a length, which may wrap around the table. Its width is a
    multiple of `LANES`. `mixes` are uniform random numbers.
    """
    leaves, window = 1 << int(trees.depths[0]), min(run[1], effort.window)
    work = (
        np.empty((leaves, 3, table.shape[1]), _F),
        np.empty((leaves, table.shape[1]), _F),
        np.empty((2 * leaves, 2), _F),
        np.zeros((leaves, 2), np.uint32),
        np.empty(len(table), np.uint32),
        np.arange(len(table), dtype=np.uint32),
    )
    rows = np.arange(run[0], sum(run), dtype=np.uint32) % np.uint32(len(table))
    _boost(table, errors, np.tile(rows, 2), window, effort.rate, mixes, seed, trees, *work)
    return trees


def _write_tally(_context: Any, table: Any, _at: Any, tallies: Any, _to: Any, _width: Any, _pull: Any) -> Any:
    """Of `LANES` entries of the table, each that exceeds its cut adds `pull` to a sum and 1 to a count.

    The cuts, sums and counts lie `width` apart. The compiler would not vectorise so short a loop by itself.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, index = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)

        def address(which: int, start: Any) -> Any:
            data = context.make_array(signature.args[which])(context, builder, arguments[which]).data
            return builder.bitcast(builder.gep(data, [start]), vector.as_pointer())

        _, at, _, to, width, pull = arguments
        values, cuts = (builder.load(address(*place), align=4) for place in ((0, at), (2, to)))
        is_above, zeros = builder.fcmp_ordered(">", values, cuts), ir.Constant(vector, None)
        pulls = builder.insert_element(zeros, pull, index(0))
        pulls = builder.shuffle_vector(pulls, pulls, ir.Constant(ir.VectorType(index, LANES), None))
        for steps in pulls, ir.Constant(vector, [1.0] * LANES):
            totals = address(2, to := builder.add(to, width))
            steps = builder.select(is_above, steps, zeros)
            builder.store(builder.fadd(builder.load(totals, align=4), steps), totals, align=4)
        return context.get_dummy_value()

    return types.void(table, types.int64, tallies, types.int64, types.int64, types.float32), generate


_tally: Any = intrinsic(_write_tally)


@vector_kernel
def _boost(
    table: Array, errors: Array, rows: Array, window: int, rate: float, mixes: Array, seed: int, trees: Trees,
    tallies: Array, gains: Array, totals: Array, picks: Array, nodes: Array, every: Array,
) -> None:  # fmt: skip
    """`rows` lists the learning rows twice, so that any run of them is a slice."""
    count, width, leaves = len(rows) // 2, table.shape[1], len(tallies)
    # A table that outgrows the cache is read once for each tree, and not once for each level.
    is_large = len(table) > 4 * window
    for tree in range(len(trees.depths)):
        own = slice(tree * leaves, (tree + 1) * leaves)
        feature, threshold, values = trees.feature[own], trees.threshold[own], trees.values[own]
        # Every other tree cuts a whole level alike, which suits smooth effects as free trees suit local ones.
        is_symmetric = tree % 2 == 1
        seed = seed * 6364136223846793005 + 1442695040888963407
        sample, limit = rows[((seed >> 33) & 0x7FFFFFFF) % count :][:window], _F(0)
        for i in sample:
            limit += abs(errors[i]) * (_CLIP / _F(window))
        totals[1, 0], totals[1, 1] = 0, window
        for i in sample:
            totals[1, 0] += min(max(errors[i], -limit), limit)
        for i in range(len(nodes)):
            nodes[i] = 1
        for level in range(trees.depths[tree]):
            first = 1 << level
            seed = seed * 6364136223846793005 + 1442695040888963407
            start = ((seed >> 33) & 0x7FFFFFFF) % count
            picked = rows[start : start + min(count, 8 * first)]
            if is_large:
                _descend(table, feature, threshold, picked, level, nodes)
            for i in picked:
                picks[nodes[i], 1], picks[nodes[i], 0] = picks[nodes[i], 0], i
            for node in range(first, 2 * first):  # A cut lies between two of the node's rows.
                seed = seed * 6364136223846793005 + 1442695040888963407
                mix, a, b = mixes[(seed >> 40) & 1023 :], table[picks[node, 0]], table[picks[node, 1]]
                for c in range(width):
                    tallies[node, 0, c] = a[c] + mix[c] * (b[c] - a[c])
                    tallies[node, 1, c] = tallies[node, 2, c] = 0
            for c in range(width if is_symmetric else 0):
                seed = seed * 6364136223846793005 + 1442695040888963407
                u = table[rows[(((seed >> 48) & 0xFFFF) * count) >> 16], c]
                v = table[rows[(((seed >> 32) & 0xFFFF) * count) >> 16], c]
                for node in range(first, 2 * first):
                    tallies[node, 0, c] = u + mixes[(seed >> 22) & 1023] * (v - u)
            for i in sample:
                pull = min(max(errors[i], -limit), limit)
                for c in range(0, width, LANES):
                    _tally(table, i * width + c, tallies, nodes[i] * 3 * width + c, width, pull)
            for c in range(width):
                gains[0, c] = 0
            for node in range(first, 2 * first):
                total, size = totals[node, 0], totals[node, 1] + _PENALTY
                for c in range(width):
                    s, n = tallies[node, 1, c], tallies[node, 2, c]
                    gains[node, c] = s * s / (n + _PENALTY) + (total - s) * (total - s) / (size - n)
                for c in range(width):
                    gains[0, c] += gains[node, c]
            for node in range(first, 2 * first):
                options, best, top = gains[0 if is_symmetric else node], 0, _F(-1)
                for c in range(width):
                    best, top = c if options[c] > top else best, max(options[c], top)
                feature[node], threshold[node] = best, tallies[node, 0, best]
                for part in range(2):
                    totals[2 * node + 1, part] = tallies[node, 1 + part, best]
                    totals[2 * node, part] = totals[node, part] - tallies[node, 1 + part, best]
            _step_down(table, feature, threshold, sample if is_large else every, nodes)
        for start in range(0, len(every) * is_large, _BLOCK):
            _descend(table, feature, threshold, every[start : start + _BLOCK], trees.depths[tree], nodes)
        if window < count:
            for leaf in range(leaves, 2 * leaves):
                totals[leaf, 0] = totals[leaf, 1] = 0
            for i in rows[:count]:
                totals[nodes[i], 0] += min(max(errors[i], -limit), limit)
                totals[nodes[i], 1] += _F(1)
        for leaf in range(leaves):
            values[leaf] = rate * totals[leaves + leaf, 0] / (totals[leaves + leaf, 1] + _PENALTY)
        for i in range(len(nodes)):
            errors[i] -= values[np.uint32(nodes[i] - leaves)]


@kernel
def _descend(table: Array, feature: Array, threshold: Array, rows: Array, depth: int, nodes: Array) -> None:
    for i in rows:
        nodes[i] = 1
    for _ in range(depth):
        _step_down(table, feature, threshold, rows, nodes)


@kernel
def _step_down(table: Array, feature: Array, threshold: Array, rows: Array, nodes: Array) -> None:
    for i in rows:
        nodes[i] = 2 * nodes[i] + (table[i, feature[nodes[i]]] > threshold[nodes[i]])


@kernel
def add_trees(table: Array, trees: Trees, ends: Array, sums: Array) -> None:
    """Add to each output's `sums`, `(outputs, rows)`, what its trees give. They end at `ends`.

    A row steps down several trees together, which hides the wait for each one's node.
    """
    depths, feature, threshold, values = trees
    nodes, at, tree = np.empty(LANES, np.uint64), np.uint64(0), 0
    for output in range(len(ends)):
        while tree < ends[output]:
            depth, count = depths[tree], 1
            while count < LANES and tree + count < ends[output] and depths[tree + count] == depth:
                count += 1
            leaves = np.uint64(1 << depth)
            for i in range(len(table)):
                for t in range(np.uint64(count)):
                    nodes[t] = 1
                for _ in range(depth):
                    for t in range(np.uint64(count)):
                        own = at + t * leaves + nodes[t]
                        nodes[t] += nodes[t] + np.uint64(table[i, feature[own]] > threshold[own])
                total = 0.0
                for t in range(np.uint64(count)):
                    total += values[at + t * leaves + nodes[t] - leaves]
                sums[output, i] += total
            at, tree = at + np.uint64(count) * leaves, tree + count
