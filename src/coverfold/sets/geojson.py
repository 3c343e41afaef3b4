"""A set on the globe as GeoJSON.

The outline is traced on a grid of longitude and latitude that ends at ±180° and at the poles. So it is cut
along the antimeridian and closed along a pole, as RFC 7946 asks, with no special case for either.
"""

from typing import Any

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.threads import map_blocks
from coverfold.manifolds import Sphere
from coverfold.sets import ranges
from coverfold.sets.particles import Particles, particles_of
from coverfold.sets.shapes import Shapes

_COARSE = 3.0  # Degrees between the lines that cover the globe.
_FINE = 200  # Lines across the set itself, shared among its parts.
_SPARE = 0.05  # Of a step between lines: the room left around the contour
_MOST_REPAIRS = 8


def collection(geometries: list[dict[str, Any]], level: float) -> dict[str, Any]:
    """A FeatureCollection with one feature a row."""
    features = [
        {"type": "Feature", "geometry": geometry, "properties": {"row": row, "confidence_level": level}}
        for row, geometry in enumerate(geometries)
    ]
    return {"type": "FeatureCollection", "features": features}


def geometry(shapes: Shapes) -> dict[str, Any]:
    """One set as a Polygon or a MultiPolygon that holds all of it, with outer rings anticlockwise."""
    import shapely

    if shapes.empty[0]:
        return {"type": "MultiPolygon", "coordinates": []}
    particles = particles_of(shapes)
    lines = _grid(particles)

    def to_degrees(steps: Array) -> Array:
        return np.column_stack([np.interp(steps[:, a], np.arange(len(lines[a])), lines[a]) for a in (0, 1)])

    def to_steps(points: Array) -> Array:
        degrees = Sphere.to_lat_lon(points)[::-1]
        return np.column_stack([np.interp(degrees[a], lines[a], np.arange(len(lines[a]))) for a in (0, 1)])

    # Until the end, the unit is a step of the grid, so that room to spare is as fine as the grid is.
    region = _traced(shapes, *lines).buffer(_SPARE, join_style="mitre", mitre_limit=2)
    members = to_steps(particles.points[particles.inside])
    missed = members[~shapely.intersects_xy(region, *members.T)]
    frame = shapely.box(0, 0, len(lines[0]) - 1, len(lines[1]) - 1)
    for _ in range(_MOST_REPAIRS):  # Wherever the set is finer than the grid, it pokes through the outline.
        region = shapely.union_all([region, *shapely.box(*(missed - 0.5).T, *(missed + 0.5).T)])
        outline = shapely.get_coordinates(region.segmentize(0.5))
        outline = outline[shapely.contains_xy(frame, *outline.T)]
        points = Sphere.from_lat_lon(*to_degrees(outline).T[::-1])
        if not len(points) or not len(missed := outline[shapes.contains(points[None])[0]]):
            break
    region = shapely.transform(region.intersection(frame).segmentize(2), to_degrees)
    region = shapely.make_valid(region, method="structure", keep_collapsed=False)
    parts = [
        [shapely.get_coordinates(ring).tolist() for ring in shapely.get_rings(part)]
        for part in shapely.get_parts(shapely.orient_polygons(region))
        if not part.is_empty
    ]
    if len(parts) == 1:
        return {"type": "Polygon", "coordinates": parts[0]}
    return {"type": "MultiPolygon", "coordinates": parts}


def _traced(shapes: Shapes, longitudes: Array, latitudes: Array) -> Any:
    """The region within the margin's contour, in steps of the grid."""
    import contourpy
    import shapely

    points = Sphere.from_lat_lon(latitudes[:, None], longitudes).reshape(1, -1, 3)
    margins = map_blocks(lambda block: shapes.margin(points[:, block])[0], points.shape[1], 8192, n_jobs=1)
    heights = np.clip(margins, -1e100, 1e100).reshape(len(latitudes), len(longitudes))
    tracer = contourpy.contour_generator(z=heights, fill_type="OuterOffset")
    # A filled contour leaves out its lower level, and a set is closed.
    outlines, offsets = tracer.filled(-1e-300, np.inf)[:2]
    polygons = []
    for outline, starts in zip(outlines, offsets, strict=True):
        shell, *holes = np.split(np.asarray(outline), np.asarray(starts)[1:-1])
        polygons.append(shapely.Polygon(shell, holes))
    return shapely.make_valid(shapely.MultiPolygon(polygons), method="structure", keep_collapsed=False)


def _grid(particles: Particles) -> tuple[Array, Array]:
    """Coarse lines everywhere, and fine ones through the longitudes and latitudes that the set takes."""
    longitudes, latitudes = (np.arange(-limit, limit + 1, _COARSE) for limit in (180, 90))
    if particles.shapes.whole[0]:
        return longitudes, latitudes
    latitude, longitude = particles.shapes.manifold.coordinates
    across = _lines([(arc.start, arc.start + arc.width) for arc in ranges.arcs(particles, longitude)[0]])
    up = _lines([(low, high) for low, high in ranges.intervals(particles, latitude)[0]])
    # Rounding merges lines that all but coincide, between which an outline could cross itself.
    across, up = np.round((across + 180) % 360 - 180, 11), np.round(np.clip(up, -90, 90), 11)
    return np.union1d(longitudes, across), np.union1d(latitudes, up)


def _lines(spans: list[tuple[float, float]]) -> Array:
    shares = np.linspace(-0.03, 1.03, max(_FINE // max(len(spans), 1), 48))
    return np.ravel([low + (high - low) * shares for low, high in spans])
