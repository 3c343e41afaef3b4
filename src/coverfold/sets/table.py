"""Sets as rows of a table, and as a line of text."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds import Coordinate, Manifold
from coverfold.sets import ranges
from coverfold.sets.line import LinePieces
from coverfold.sets.particles import holds_atoms, particles_of
from coverfold.sets.results import spell, spell_ends
from coverfold.sets.search import EXACT, QUICK
from coverfold.sets.shapes import Shapes
from coverfold.sets.volumes.integrals import final_log_volumes, volume_from_log

_MOST_RANGED = 8  # In more dimensions, a search for each coordinate's range would take too long.
_SUMMARIES = ("volume", "share", "radius", "radius_degrees", "radius_km", "area_km2")


def column_names(manifold: Manifold, names: Sequence[str] | None) -> list[str]:
    """The names of the columns of `rows`. `names` replaces those of the coordinates."""
    every = manifold.coordinates
    if names is None:
        names = [coordinate.name for coordinate in every]
    elif isinstance(names, str) or len(set(names)) != len(names) or len(names) != len(every):
        raise ValueError(
            f"names must be a list of {len(every)}, in place of {[c.name for c in every]}; got {names!r}"
        )
    stems = [f"{name}_" if name != "" else "" for name in names]
    columns = [stem + "centre" for stem in stems]
    for stem, coordinate in zip(stems, every, strict=True):
        if _is_ranged(manifold, coordinate):
            columns += [stem + end for end in (("from", "to") if coordinate.period else ("low", "high"))]
    return columns + summary_columns(manifold)


def summary_columns(manifold: Manifold) -> list[str]:
    """The names of the columns that belong to no coordinate."""
    columns = atom_columns(manifold) + list(compress(_SUMMARIES, _has_summaries(manifold)))
    return columns + list(_factor_columns(manifold))


def atom_columns(manifold: Manifold) -> list[str]:
    """The names of the columns that say whether a set holds each atom."""
    return [f"holds_{name}" for name in manifold.atoms]


def rows(manifold: Manifold, shapes: Shapes, precision: float = QUICK) -> Array:
    """`(m, columns)` numbers."""
    every = manifold.coordinates
    columns = [coordinate.read(shapes.centre) for coordinate in every]
    if line := LinePieces.of(shapes):
        columns.append(line.span)
        logs, radius = final_log_volumes(shapes, line.log_volume), line.radius(shapes.centre)[:, 0]
    else:
        particles = particles_of(shapes, measured=shapes.exact_log_volume() is None)
        columns += ranges.spans(particles, [each for each in every if _is_ranged(manifold, each)], precision)
        logs = particles.log_volume
        radius = ranges.whole_radius(shapes, lambda rows: ranges.radius(particles, precision)[rows])[:, 0]
    columns += list(holds_atoms(shapes, manifold).T)
    volume = volume_from_log(manifold, logs)
    in_factors = []
    if by_factor := _factor_columns(manifold):
        radii = ranges.factor_radii(shapes)[..., 0]
        in_factors = [unit * radii[:, factor] for factor, unit in by_factor.values()]
        radius = np.maximum(radius, radii.max(axis=1))  # A factor's bound may exceed the whole's search.
    km = manifold.kilometres or 1.0
    summaries = (volume, share_of(manifold, volume), radius, np.degrees(radius), km * radius, km**2 * volume)
    columns += compress(summaries, _has_summaries(manifold))
    return np.column_stack(columns + in_factors)


def share_of(manifold: Manifold, volume: Array) -> Array:
    """Volumes as shares of the manifold: where that is infinite, 0 unless the set is whole."""
    return volume / manifold.volume if manifold.volume < np.inf else (volume == np.inf).astype(float)


def describe(manifold: Manifold, shapes: Shapes) -> str:
    """One set in a few words."""
    if shapes.whole[0] or shapes.empty[0]:
        return "whole" if shapes.whole[0] else "empty"
    row = dict(zip(column_names(manifold, None), rows(manifold, shapes, EXACT)[0], strict=True))
    every, words = manifold.coordinates, []

    def digits(number: float) -> int:
        """Enough to tell a small set's ends apart, however far it lies from zero."""
        return int(np.clip(np.nan_to_num(4 + np.log10(1 + abs(number) / (row["radius"] or 1))), 4, 15))

    if len(every) <= 4:
        centre = [float(c.read(shapes.centre)[0]) for c in every]
        words.append("centre " + " ".join(f"{number:.{digits(number)}g}" for number in centre))
    if manifold.dim <= 2 and not manifold.radius_in_degrees and all(c.has_range for c in every):
        ends = np.reshape(list(row.values())[len(every) : 3 * len(every)], (-1, 2))
        words += [
            f"{c.name} {' to '.join(spell_ends(low, high, max(digits(low), digits(high))))}".strip()
            for c, (low, high) in zip(every, ends, strict=True)
        ]
    elif manifold.radius_by_factor:
        for name in manifold.factor_names():
            degrees = row.get(f"{name}_radius_degrees")
            size = spell(row[f"{name}_radius"] if degrees is None else degrees, 4, up=True)
            words.append(f"{name} within {size}{'°' * (degrees is not None)}")
    elif "radius_degrees" in row:
        words.append(f"radius {spell(row['radius_degrees'], 4, up=True)}°")
    else:
        words.append(f"radius {spell(row['radius'], 4, up=True)}")
    words += [
        f"holds the {name}" + " end" * manifold.has_edges for name in manifold.atoms if row[f"holds_{name}"]
    ]
    share = f" ({100 * row['share']:.3g}% of all)" if "share" in row else ""
    return ", ".join([*words, f"volume {row['volume']:.3g}{share}"])


def _is_ranged(manifold: Manifold, coordinate: Coordinate) -> bool:
    return coordinate.has_range and manifold.dim <= _MOST_RANGED


def _has_summaries(manifold: Manifold) -> tuple[bool, ...]:
    """Which of `_SUMMARIES` mean something on the manifold."""
    is_place = bool(manifold.kilometres)
    return True, manifold.volume < np.inf, True, manifold.radius_in_degrees, is_place, is_place


def _factor_columns(manifold: Manifold) -> dict[str, tuple[int, float]]:
    """The columns of radii in one factor, each with its factor and what its radius is multiplied by."""
    if not manifold.radius_by_factor:
        return {}
    parts, columns = manifold.split_by_unit(np.empty((0, *manifold.shape))), {}
    for factor, (name, part) in enumerate(zip(manifold.factor_names(), parts, strict=True)):
        columns[f"{name}_radius"] = factor, 1.0
        if part.manifold.radius_in_degrees:
            columns[f"{name}_radius_degrees"] = factor, np.degrees(1)
    return columns
