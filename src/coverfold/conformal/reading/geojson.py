"""A set on the globe as GeoJSON.

The outline is traced on a grid of longitude and latitude that ends at ±180° and at the poles. So it is cut
along the antimeridian and closed along a pole, as RFC 7946 asks, with no special case for either.
"""

from typing import Any

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.threads import map_blocks
from coverfold.conformal.reading import ranges
from coverfold.conformal.reading.cloud import survey
from coverfold.conformal.reading.coordinates import coordinates
from coverfold.conformal.shapes import Shapes
from coverfold.manifolds import Sphere

_COARSE = 3.0  # Degrees between the lines that cover the globe.
_FINE = 200  # Lines across the set itself, shared among its parts.


def geometry(shapes: Shapes) -> dict[str, Any]:
    """One set as a Polygon or a MultiPolygon, with outer rings anticlockwise."""
    import contourpy
    import shapely

    if shapes.empty[0]:
        return {"type": "MultiPolygon", "coordinates": []}
    longitudes, latitudes = _grid(shapes)
    points = Sphere.from_lat_lon(latitudes[:, None], longitudes).reshape(1, -1, 3)
    margins = map_blocks(lambda block: shapes.margin(points[:, block])[0], points.shape[1], 8192, n_jobs=1)
    heights = np.clip(margins, -1e100, 1e100).reshape(len(latitudes), len(longitudes))
    tracer = contourpy.contour_generator(longitudes, latitudes, heights, fill_type="OuterOffset")
    # A filled contour leaves out its lower level, and a set is closed.
    outlines, offsets = tracer.filled(-1e-300, np.inf)[:2]
    polygons = []
    for outline, starts in zip(outlines, offsets, strict=True):
        shell, *holes = np.split(
            np.clip(np.asarray(outline), (-180, -90), (180, 90)), np.asarray(starts)[1:-1]
        )
        polygons.append(shapely.Polygon(shell, holes))
    region = shapely.make_valid(shapely.MultiPolygon(polygons), method="structure", keep_collapsed=False)
    parts = [
        [shapely.get_coordinates(ring).tolist() for ring in shapely.get_rings(part)]
        for part in shapely.get_parts(shapely.orient_polygons(region))
        if not part.is_empty
    ]
    return (
        {"type": "Polygon", "coordinates": parts[0]}
        if len(parts) == 1
        else {"type": "MultiPolygon", "coordinates": parts}
    )


def _grid(shapes: Shapes) -> tuple[Array, Array]:
    """Coarse lines everywhere, and fine ones through the longitudes and latitudes that the set takes."""
    longitudes, latitudes = (np.arange(-limit, limit + 1, _COARSE) for limit in (180, 90))
    if shapes.whole[0]:
        return longitudes, latitudes
    cloud, (latitude, longitude) = survey(shapes), coordinates(shapes.manifold)
    across = _lines([(arc.start, arc.start + arc.width) for arc in ranges.arcs(cloud, longitude)[0]])
    up = _lines([(low, high) for low, high in ranges.intervals(cloud, latitude)[0]])
    # Rounding merges lines that all but coincide, between which an outline could cross itself.
    across, up = np.round((across + 180) % 360 - 180, 11), np.round(np.clip(up, -90, 90), 11)
    return np.union1d(longitudes, across), np.union1d(latitudes, up)


def _lines(spans: list[tuple[float, float]]) -> Array:
    shares = np.linspace(-0.03, 1.03, max(_FINE // max(len(spans), 1), 48))
    return np.ravel([low + (high - low) * shares for low, high in spans])
