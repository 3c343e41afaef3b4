"""The kernels of the search for potential nearest neighbours.

A row *blocks* another if it lies in the box between the other and the query. Blocking is transitive, so a row
with k blockers has k among the voters, and only voters need be remembered. A walk down a k-d tree, nearer
child first, meets blockers before the rows that they block, in all orthants at once. Each node keeps just
the voters that could block a row of its own, and is skipped if k of them block all its rows. With many
columns nothing is skipped, and the walk is a scan of the leaves against those short lists.

Coordinates are whole-number ranks, so no comparison is rounded. A query is four numbers a column, its
`frame`: a rank's offset from the query is `rank - ORIGIN`, less a `TURN` of the circle if it is past `CUT`.
`TIED` says whether any row has the query's value.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from coverfold.compute.arrays import Array
from coverfold.compute.jit import kernel

LEAF_SIZE = 32  # A leaf's rows are the bits of one word.
ORIGIN, CUT, TURN, TIED = range(4)


class SearchTree(NamedTuple):
    """A tree of `compute.kdtree` over the distinct rows."""

    links: Array
    low: Array
    high: Array
    cuts: Array
    ranks: Array  # (columns, rows + LEAF_SIZE), in the tree's order
    copies: Array  # Of each row


def search(tree: SearchTree, frames: Array, k: int, in_order: bool) -> list[Array]:
    """Each query's voters, as positions in the tree.

    Ties across a cut, or a circle, can bring a blocker after the row that it blocks. So unless the tree is
    `in_order`, a second walk checks the rows that the first accepted against each other.
    """
    rows, width, levels = len(tree.copies), len(tree.ranks), len(tree.links).bit_length() + 1
    shapes = (rows, width), (levels, rows + 1), (width, LEAF_SIZE), LEAF_SIZE, width
    scratch: list[Array] = [np.empty((4, levels), np.int64), *(np.empty(shape, np.int32) for shape in shapes)]
    found, voters = np.empty(rows, np.int32), []
    for frame in frames:
        count = _walk(*tree, frame, k, found, 0, *scratch)
        if not in_order:
            count = _walk(*tree, frame, k, found, count, *scratch)
        voters.append(found[:count].copy())
    return voters


@kernel
def _walk(
    links: Array,
    low: Array,
    high: Array,
    cuts: Array,
    ranks: Array,
    copies: Array,
    frame: Array,
    k: int,
    found: Array,
    candidates: int,
    state: Array,
    offsets: Array,
    lists: Array,
    leaf: Array,
    budget: Array,
    corner: Array,
) -> int:
    """Fill `found` and return its length. If it starts with `candidates`, keep those that are voters."""
    # `lists[level]` has `sizes[level]` possible blockers, and has been offered `found[:seen[level]]`.
    sizes, seen, nodes, levels = state[0], state[1], state[2], state[3]
    for i in range(candidates):
        lists[0, i] = found[i]
    sizes[0], seen[0], nodes[0], levels[0] = candidates, 0, 0, 0
    total, checked, waiting = 0, 0, 1
    while waiting:
        waiting -= 1
        node, level = nodes[waiting], levels[waiting]
        first, last = links[node, 0], links[node, 1]
        if candidates and not (checked < candidates and first <= found[checked] < last):
            continue
        if not candidates:
            for i in range(seen[level], total):
                lists[level, sizes[level]] = found[i]
                sizes[level] += 1
            seen[level] = total

        size = _filter(low, high, cuts[node], node, frame, lists, level, sizes[level], offsets)
        level += 1
        sizes[level], seen[level] = size, total

        if links[node, 2] > node + 1:
            can_skip = not candidates and _find_corner(low, high, node, frame, corner)
            if can_skip and _is_blocked(corner, lists, level, size, offsets, copies, k):
                continue
            c, left, right = cuts[node + 1], node + 1, links[node + 1, 2]
            right_first = _extent(low, high, right, frame, c)[2] < _extent(low, high, left, frame, c)[2]
            nodes[waiting], nodes[waiting + 1] = (left, right) if right_first else (right, left)
            levels[waiting] = levels[waiting + 1] = level
            waiting += 2
            continue

        for c in range(len(leaf)):
            origin, cut, turn = frame[ORIGIN, c], frame[CUT, c], frame[TURN, c]
            for r in range(LEAF_SIZE):
                leaf[c, r] = _offset(ranks[c, np.uint64(first + r)], origin, cut, turn)
        for r in range(LEAF_SIZE):
            budget[r] = k
        alive = 0 if candidates else (1 << (last - first)) - 1
        while checked < candidates and first <= found[checked] < last:
            alive |= 1 << (found[checked] - first)
            checked += 1
        alive = _eliminate(leaf, first, alive, budget, lists, level, size, offsets, copies)
        if alive and not candidates:  # The survivors may yet block each other.
            size = 0
            for r in range(last - first):
                if alive >> r & 1:
                    lists[level, size] = first + r
                    size += 1
                    for c in range(len(leaf)):
                        offsets[first + r, c] = leaf[c, r]
            alive = _eliminate(leaf, first, alive, budget, lists, level, size, offsets, copies)
        for r in range(last - first):
            if alive >> r & 1:
                found[total] = first + r
                total += 1
    return total


@kernel
def _offset(rank: int, origin: int, cut: int, turn: int) -> int:
    return rank - origin - (turn if rank > cut else 0)


@kernel
def _extent(low: Array, high: Array, node: int, frame: Array, c: int) -> tuple[int, int, int]:
    """Bounds on a node's offsets in one column, and how near to the query they come."""
    origin, cut, turn = frame[ORIGIN, c], frame[CUT, c], frame[TURN, c]
    first, last = _offset(low[node, c], origin, cut, turn), _offset(high[node, c], origin, cut, turn)
    if low[node, c] <= cut < high[node, c]:  # The node holds the query's antipode, so it lies on both sides.
        return -turn, turn, max(0, min(first, -last))
    return first, last, max(0, first, -last)


@kernel
def _filter(
    low: Array,
    high: Array,
    cut: int,
    node: int,
    frame: Array,
    lists: Array,
    level: int,
    size: int,
    offsets: Array,
) -> int:
    """Copy to the next list the rows that might block one of a node's, and return their number.

    They are judged by the column just `cut`. A column that is correlated with another may never be cut, so
    they are also judged by one more, in rotation.
    """
    other = level % offsets.shape[1]
    least, most, _ = _extent(low, high, node, frame, cut)
    other_least, other_most, _ = _extent(low, high, node, frame, other)
    kept = 0
    for i in range(size):
        row = np.uint32(lists[level, i])
        at, also = offsets[row, np.uint32(cut)], offsets[row, np.uint32(other)]
        lists[level + 1, np.uint32(kept)] = row
        within = (min(least, 0) <= at) & (at <= max(most, 0))
        kept += within & (min(other_least, 0) <= also) & (also <= max(other_most, 0))
    return kept


@kernel
def _find_corner(low: Array, high: Array, node: int, frame: Array, corner: Array) -> bool:
    """Fill in a node's nearest corner, and say whether any row could lie between that and the query."""
    for c in range(len(corner)):
        least, most, _ = _extent(low, high, node, frame, c)
        corner[c] = max(least, min(most, 0))
        if corner[c] == 0 and not frame[TIED, c]:
            return False
    return True


@kernel
def _is_blocked(
    corner: Array, lists: Array, level: int, size: int, offsets: Array, copies: Array, k: int
) -> bool:
    """Whether k listed rows lie between the query and a corner."""
    for i in range(size):
        row, inside = np.uint32(lists[level, size - 1 - i]), True
        for c in range(len(corner)):
            at = offsets[row, c]
            inside &= at * (corner[c] - at) >= 0
            if c % 4 == 3 and not inside:
                break
        k -= inside * copies[row]
        if k <= 0:
            break
    return k <= 0


@kernel
def _eliminate(
    leaf: Array,
    first: int,
    alive: int,
    budget: Array,
    lists: Array,
    level: int,
    size: int,
    offsets: Array,
    copies: Array,
) -> int:
    """Count each listed blocker against the `budget` of a leaf's rows. Returns the survivors, as bits."""
    for i in range(size):
        row = np.uint32(lists[level, size - 1 - i])  # The latest voters are the nearest to this leaf.
        hit = alive & ~(1 << (row - first)) if 0 <= row - first < LEAF_SIZE else alive
        for c in range(len(leaf)):
            at = offsets[row, c]
            least, most = np.int32(at if at > 0 else -(2**31)), np.int32(at if at < 0 else 2**31 - 1)
            hit &= _between(leaf, c * LEAF_SIZE, least, most)
            if c % 8 == 7 and not hit:  # A branch at every column would cost more than it saves.
                break
        if hit:
            loss = copies[row]
            for r in range(LEAF_SIZE):
                budget[r] -= loss * (np.uint32(hit) >> r & 1)
            alive &= _between(budget, 0, np.int32(1), np.int32(2**31 - 1))
            if not alive:
                break
    return alive


def _emit_between(_context: Any, values: Any, _start: Any, _least: Any, _most: Any) -> Any:
    """A bit for each of `LEAF_SIZE` int32 values, from a flat `start`, that lies in [least, most].

    Written as vector instructions, which the compiler does not find in the plain loop.
    """

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array, position, *limits = arguments
        lanes = ir.VectorType(ir.IntType(32), LEAF_SIZE)
        address = builder.gep(context.make_array(values)(context, builder, array).data, [position])
        block = builder.load(builder.bitcast(address, lanes.as_pointer()), align=4)
        zeros = lanes(None)
        low, high = (
            builder.shuffle_vector(builder.insert_element(zeros, limit, ir.IntType(32)(0)), zeros, zeros)
            for limit in limits
        )
        inside = builder.and_(builder.icmp_signed("<=", low, block), builder.icmp_signed("<=", block, high))
        return builder.zext(builder.bitcast(inside, ir.IntType(LEAF_SIZE)), ir.IntType(64))

    return types.int64(values, types.intp, types.int32, types.int32), generate


_between: Any = intrinsic(_emit_between)
