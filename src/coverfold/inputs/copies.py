"""Rows that occur more than once, within a table or in two tables, more often than chance explains.

A row that is ranked beside its own copy, or by a model that learnt it, conforms better than a new row will.
"""

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputError

_TOLERATED = 0.03  # So small a share of copies costs under half a point of coverage.
_FEWEST_DISTINCT, _MANY_DISTINCT = 20, 100
# A row that recurs more often is a common case, which new rows will repeat too, unless many rows all do so.
_MOST_COPIES = 10
_AS_OFTEN = 0.75  # The least ratio between two rates of repeating that copying could explain


def row_hashes(*tables: Array) -> Array:
    """A 64-bit hash of each row's numbers, which is the same on every machine."""
    hashes = np.zeros(len(tables[0]), np.uint64)
    for table in tables:
        # Adding zero turns −0 into 0.
        bits = np.where(np.isnan(table), np.nan, table + 0.0).reshape(len(table), -1 if table.size else 0)
        for column in bits.view(np.uint64).T:
            hashes ^= column
            for shift, factor in ((32, 0xBF58476D1CE4E5B9), (29, 0x94D049BB133111EB)):
                hashes ^= hashes >> np.uint64(shift)
                hashes *= np.uint64(factor)
    return hashes.view(np.int64)


def originals(values: Array, embedded: Array, strata: Array, is_label: Array | bool = False) -> Array:
    """The positions of the rows that are not copies of earlier ones. Ties that chance explains all stay.

    A column that gives each row its own whole number, time or label does not make a copy another row.
    """
    rows, responses = np.arange(len(values)), row_hashes(embedded)
    ordered = np.sort(responses)  # Many times as fast as `unique`, which hashes them again
    if (ordered[1:] == ordered[:-1]).sum() <= _TOLERATED * len(rows):
        return rows
    is_serial = np.zeros(values.shape[1], bool)
    for j in np.flatnonzero(is_label | (values % 1 == 0).all(axis=0)):
        is_serial[j] = len(np.unique(values[:, j], equal_nan=False)) == len(rows)
    if is_serial.all():
        return rows
    with np.errstate(over="ignore"):  # A copy may have been stored with fewer digits.
        values = np.c_[values[:, ~is_serial].astype(np.float32), strata].astype(float)
    places = row_hashes(values)
    _, firsts, kinds, counts = np.unique(
        3 * places + responses, return_index=True, return_inverse=True, return_counts=True
    )
    if len(counts) < _FEWEST_DISTINCT:
        return rows
    wanted = counts // np.gcd.reduce(counts)  # This undoes a file that was appended to itself.
    is_suspect = (wanted > 1) & (
        (wanted <= _MOST_COPIES) | (np.median(wanted) > _MOST_COPIES / 2 and len(wanted) >= _MANY_DISTINCT)
    )
    if (wanted[is_suspect] - 1).sum() > _TOLERATED * wanted.sum() and _beyond_chance(
        values[firsts], embedded[firsts], places[firsts], responses[firsts], wanted
    ):
        wanted[is_suspect] = 1
    order = np.argsort(kinds, kind="stable")
    turns = rows - (np.cumsum(counts) - counts)[kinds[order]]
    return np.sort(order[turns < wanted[kinds[order]]])


def refuse_learnt(hashes: Array, learnt: Array | None) -> None:
    """Refuse calibration rows of which more are among the `learnt` ones than these repeat each other."""
    if learnt is None or not len(learnt) or (is_learnt := np.isin(hashes, learnt)).sum() < 2:
        return
    chance = 1 - np.sum(np.unique(learnt, return_counts=True)[1] == 1) / len(learnt)
    margin = (1 - chance) * (2 * _TOLERATED + chance / 2) + 3 * np.sqrt(chance * (1 - chance) / len(hashes))
    if is_learnt.mean() > chance + margin:
        raise InputError(
            f"the model was trained on this row, and on {is_learnt.sum()} of "
            f"the {len(hashes)} in all, so its sets would be too small; calibrate on other rows",
            int(is_learnt.argmax()),
            "X",
        )


def _beyond_chance(values: Array, embedded: Array, places: Array, responses: Array, counts: Array) -> bool:
    """Whether these distinct rows, which occur `counts` times, repeat more often than chance explains.

    By chance, equal covariates come with equal responses about as often as neighbouring covariates do, and
    at most about twice as often as they come with responses that differ by any one other amount.
    """
    order = np.lexsort((*embedded.T, *values.T))
    embedded, places, responses, extras = embedded[order], places[order], responses[order], counts[order] - 1
    repeats, is_shared = extras > 0, places[1:] == places[:-1]
    steps = abs(np.diff(embedded, axis=0))[is_shared].astype(np.float32).astype(float)
    near_ties = 2 * np.unique(row_hashes(steps), return_counts=True)[1].max(initial=1)

    _, kinds, sharers = np.unique(responses, return_inverse=True, return_counts=True)
    is_own = sharers[kinds] == 1
    if is_own.mean() > 0.5 and np.sum(is_own & repeats) > near_ties:
        return True  # Responses so fine that different rows seldom share one do not repeat by chance.
    is_alone = ~np.r_[is_shared, False] & ~np.r_[False, is_shared]
    repeated, mixed = np.sum(is_alone & repeats), len(np.unique(places[~is_alone]))
    if mixed > _TOLERATED * repeated and _are_clusters(extras, is_alone, sharers[kinds]):
        return False
    chance = np.mean((responses[1:] == responses[:-1])[~is_shared]) if not is_shared.all() else 1.0
    return bool(repeated > max(near_ties, (1 + 3 * chance) / 4 * (repeated + mixed)))


def _are_clusters(extras: Array, is_alone: Array, sharers: Array) -> bool:
    """Whether distinct rows repeat as a patient's or a day's do, which share covariates and often a response.

    Copying takes no notice of the response. Such rows repeat less where they do not all agree, and more where
    their response is a common one, such as 0.
    """
    if extras[~is_alone].mean() * is_alone.sum() < _AS_OFTEN * extras[is_alone].sum():
        return True
    products = (extras - extras.mean()) * (sharers - sharers.mean())
    return bool(products.sum() > 2 * np.linalg.norm(products))
