"""Every operation of every manifold, beside the fastest peer that does the job.

A peer is SciPy, pyRiemann or pymanopt where one of them has the operation, and plain NumPy otherwise;
when several do, the fastest is reported. Peers may answer in ambient coordinates and skip checks.
"""

import argparse
from statistics import geometric_mean

import numpy as np
from geometry_peers import peers
from threadpoolctl import threadpool_limits
from timing import best_time, print_table

import coverfold as cf

MANIFOLDS = [
    cf.Euclidean(3),
    cf.Circle(360),
    cf.Torus(2, 360),
    cf.Cylinder(360),
    cf.Sphere(2),
    cf.Sphere(50),
    cf.Rotations(),
    cf.Rotations("O"),
    cf.Stiefel(3, 2),
    cf.Stiefel(10, 3),
    cf.Grassmann(3, 1),
    cf.Grassmann(5, 2),
    cf.SPD(3),
    cf.SPD(10),
    cf.Simplex(3),
    cf.Product(cf.Sphere(2), cf.Euclidean(3)),
]


def arguments(manifold, n):
    """The arguments of each operation, for n rows scattered about one point."""
    rng = np.random.default_rng(0)
    width = len(manifold.embedding_scale(np.ones((1, *manifold.shape))))
    centre = manifold.project(rng.uniform(0.8, 1.6, width) if width < 4 else rng.standard_normal(width) / 3)
    first, second, v = rng.normal(0, 0.3 / np.sqrt(manifold.dim), (3, n, manifold.dim))
    a, b = manifold.exp(centre, first), manifold.exp(centre, second)
    operations = {
        "validate": (a,),
        "embed": (a,),
        "project": ((manifold.embed(a) + manifold.embed(b)) / 2,),
        "exp": (centre, v),
        "log": (centre, a),
        "volume_density": (centre, v),
        "distance": (a, b),
        "mean": (a,),
    }
    return operations | ({"sample_uniform": (n, rng)} if manifold.volume < np.inf else {})


def seconds(work, values, budget):
    work(*values)
    return best_time(lambda: work(*values), budget=budget, most=20)


def rows(sizes, manifolds=MANIFOLDS, budget=0.2):
    """One dictionary for each manifold, size and operation."""
    for manifold in manifolds:
        for n in sizes:
            for operation, values in arguments(manifold, n).items():
                ours = seconds(getattr(manifold, operation), values, budget)
                rivals = peers(manifold, operation).items()
                theirs, peer = min((seconds(work, values, budget), name) for name, work in rivals)
                yield {
                    "manifold": repr(manifold),
                    "operation": operation,
                    "rows": n,
                    "ns a row": 1e9 * ours / n,
                    "peer": peer,
                    "peer's ns a row": 1e9 * theirs / n,
                    "speed-up": theirs / ours,
                }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1, help="threads for the peers' linear algebra")
    parser.add_argument("--quick", action="store_true", help="1,000 rows only")
    parser.add_argument("--only", default="", help="manifolds whose name starts with this")
    options = parser.parse_args()
    chosen = [manifold for manifold in MANIFOLDS if repr(manifold).startswith(options.only)]
    with threadpool_limits(options.threads):
        table = list(rows([1000], chosen, 0.02) if options.quick else rows([1, 1000, 100_000], chosen))
    print_table(table)
    large = [row for row in table if row["rows"] >= 1000]
    for label, part in (("all", large), ("a library", [row for row in large if row["peer"] != "NumPy"])):
        if gains := [row["speed-up"] for row in part]:
            slower = sum(gain < 1 for gain in gains)
            print(
                f"Against {label}: geometric mean {geometric_mean(gains):.2f}×; {slower}/{len(gains)} slower"
            )


if __name__ == "__main__":
    main()
