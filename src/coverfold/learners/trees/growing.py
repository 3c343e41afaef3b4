"""Regression trees with several outputs, split on histograms of ranks."""

from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.jit import vector_kernel
from coverfold.compute.threads import map_threads

_BINS = 32
_LANES = 4  # Outputs are padded to a multiple of this, so that a row's are added as vectors.
_MOST_CUTS = 2**14


class Tree(NamedTuple):
    """Node i holds `members[start[i]:stop[i]]`. Its children are `left[i]` and the next; 0 marks a leaf."""

    feature: Array
    threshold: Array
    left: Array
    start: Array
    stop: Array
    members: Array
    gains: Array  # The squared error that each feature removed


class Ranks(NamedTuple):
    """Features as counts of the cuts below them: splits then ignore units, offsets and outliers."""

    codes: Array  # (features, rows)
    cuts: Array  # (features, most cuts)


def rank(features: Array, n_jobs: int | None = None) -> Ranks:
    """Cut each feature between its distinct values."""
    count, width = features.shape
    codes, cuts = np.empty((width, count), np.uint16), np.zeros((width, min(count, _MOST_CUTS)))

    def cut(j: int) -> None:
        distinct, position = np.unique(features[:, j], return_inverse=True)
        step = -(-len(distinct) // _MOST_CUTS)
        codes[j] = position // step
        below, above = distinct[step - 1 : -1 : step], distinct[step::step]
        # Just past the middle, so that rounding never decides the side of a value that lies there.
        between = below + (above - below) * 0.500001
        cuts[j, : len(above)] = np.where(between < above, between, below)

    map_threads(cut, range(width), n_jobs if count > _MOST_CUTS else 1)
    return Ranks(codes, cuts)


def pad_targets(targets: Array) -> Array:
    """Targets as `grow` takes them: centred and scaled as one, so that float32 holds them."""
    centred = targets - targets.mean(axis=0)
    padded = np.zeros((len(targets), -(-targets.shape[1] // _LANES) * _LANES), np.float32)
    padded[:, : targets.shape[1]] = centred / (abs(centred).max() or 1)
    return padded


def grow(ranks: Ranks, targets: Array, members: Array, leaf_size: int, tries: int, seed: int) -> Tree:
    """A tree on the rows `members`, which tries `tries` features at each split."""
    members = members.astype(np.int32)
    nodes = np.zeros((5, 2 * (len(members) // leaf_size) + 1), np.int32)
    gains = np.zeros(len(ranks.codes))
    scratch = np.empty((2, len(members)), np.int32)
    sums = np.empty((_BINS + 2, targets.shape[1]), np.float32)
    counts, order = np.empty(_BINS, np.int32), np.arange(len(ranks.codes), dtype=np.int32)
    used = _grow(
        ranks.codes, targets, members, leaf_size, tries, seed, nodes, gains, scratch, sums, counts, order
    )
    feature, code, left, start, stop = nodes[:, :used].copy()
    return Tree(feature, ranks.cuts[feature, code], left, start, stop, members, gains)


@vector_kernel
def _grow(
    codes: Array,
    targets: Array,
    members: Array,
    leaf_size: int,
    tries: int,
    seed: int,
    nodes: Array,
    gains: Array,
    scratch: Array,
    sums: Array,
    counts: Array,
    order: Array,
) -> int:
    feature, code, left, start, stop = nodes[0], nodes[1], nodes[2], nodes[3], nodes[4]
    stop[0] = len(members)
    node, used = 0, 1
    while node < used:
        rows = members[start[node] : stop[node]]
        best_gain, tried = 0.0, 0
        for k in range(len(order) if len(rows) >= 2 * leaf_size else 0):
            seed = seed * 6364136223846793005 + 1442695040888963407
            pick = k + ((seed >> 33) & 0x7FFFFFFF) % (len(order) - k)
            order[k], order[pick] = order[pick], order[k]
            shift = ((seed >> 20) & 0xFF) / 256
            gain, cut = _best_cut(codes[order[k]], targets, rows, leaf_size, shift, scratch[0], sums, counts)
            if gain > best_gain:
                best_gain, feature[node], code[node] = gain, order[k], cut
            tried += gain >= 0  # A feature that cannot split this node does not count.
            if tried == tries:
                break
        if best_gain > 0:
            middle, code[node] = _partition(codes[feature[node]], code[node], rows, scratch[1])
            gains[feature[node]] += best_gain
            left[node] = used
            start[used], stop[used] = start[node], start[node] + middle
            start[used + 1], stop[used + 1] = stop[used], stop[node]
            used += 2
        node += 1
    return used


@vector_kernel
def _best_cut(
    column: Array,
    targets: Array,
    rows: Array,
    leaf_size: int,
    shift: float,
    gathered: Array,
    sums: Array,
    counts: Array,
) -> tuple[float, int]:
    """The most squared error that a cut removes, or -1, and the last code on its left.

    The bins span the node's own range, so deep nodes cut as finely as the data allow. `shift` moves
    their edges, so that trees do not share them.
    """
    size, outputs = len(rows), targets.shape[1]
    low, high = 1 << 16, 0
    for i in range(size):
        value = column[np.uint32(rows[i])]
        gathered[i] = value
        low, high = min(low, value), max(high, value)
    if low == high:
        return -1.0, 0
    bins = min(_BINS, 3 + size // 4)
    scale = min(((bins - 1) << 16) // (high - low), 1 << 16)
    offset = int(shift * 65536)
    below, total = sums[_BINS], sums[_BINS + 1]
    for b in range(bins):
        counts[b] = 0
    flat = sums.reshape(-1)
    for c in range(bins * outputs):
        flat[c] = 0
    for lane in range(0, outputs, _LANES):
        c0, c1, c2, c3 = np.uint32(lane), np.uint32(lane + 1), np.uint32(lane + 2), np.uint32(lane + 3)
        for i in range(size):
            at, row = np.uint32(((gathered[i] - low) * scale + offset) >> 16), np.uint32(rows[i])
            counts[at] += lane == 0
            sums[at, c0], sums[at, c1], sums[at, c2], sums[at, c3] = (
                sums[at, c0] + targets[row, c0],
                sums[at, c1] + targets[row, c1],
                sums[at, c2] + targets[row, c2],
                sums[at, c3] + targets[row, c3],
            )
    for c in range(outputs):
        whole = np.float32(0)
        for b in range(bins):
            whole += sums[b, c]
        below[c], total[c] = 0, whole / size
    best_gain, best_bin, count = -1.0, 0, 0
    for b in range(bins - 1):
        if counts[b] == 0:
            continue
        count += counts[b]
        if size - count < leaf_size:
            break
        excess = np.float32(0)
        for c in range(outputs):
            below[c] += sums[b, c] - np.float32(counts[b]) * total[c]
            excess += below[c] * below[c]
        gain = excess * size / (count * (size - count))
        if count >= leaf_size and gain > best_gain:
            best_gain, best_bin = gain, b
    return best_gain, low + (((best_bin + 1) << 16) - 1 - offset) // scale


@vector_kernel
def _partition(column: Array, cut: int, rows: Array, spare: Array) -> tuple[int, int]:
    """Move the rows at or below `cut` to the front. Returns their count, and the code amid the gap."""
    kept, moved, highest_left, lowest_right = 0, 0, 0, 1 << 16
    for i in range(len(rows)):
        row = rows[i]
        value = column[np.uint32(row)]
        goes_left = value <= cut
        rows[np.uint32(kept)], spare[np.uint32(moved)] = row, row
        kept, moved = kept + goes_left, moved + 1 - goes_left
        highest_left = max(highest_left, value * goes_left)
        lowest_right = min(lowest_right, value + (goes_left << 16))
    for i in range(moved):
        rows[kept + i] = spare[i]
    return kept, (highest_left + lowest_right - 1) // 2
