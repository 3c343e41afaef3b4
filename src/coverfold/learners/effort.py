"""How much work goes into learning a density."""

from typing import NamedTuple

_FEWEST_ROWS = 20  # Fewer can be split into no useful folds, so they get a forest alone.


class Effort(NamedTuple):
    """The size of each stage. The defaults are those of a full effort on a large table."""

    visits: float  # The rows that a network learns from, repeats included
    checks: int = 20  # On its held-out rows, at any of which it may stop
    networks: int = 2
    hidden: tuple[int, ...] = 32, 32, 32
    components: tuple[int, int] = 3, 5  # A network's, in each of its charts
    screen_rows: int = 20_000  # From which the features' relevance is judged
    trees: int = 64  # In the forest. Without one there are no kernels.
    folds: int = 4  # Of boosting, each with a model of its own. 0 turns it off.
    rounds: int = 40  # The most, for each output
    rate: float = 0.25
    depths: tuple[int, int] = 3, 10  # Of the first boosted trees, and of the deepest
    cuts: int = 32  # The fewest that a node tries
    window: int = 4096  # The most rows from which it chooses one


def check_effort(name: str) -> None:
    """Refuse any but the names that users can give."""
    if not isinstance(name, str) or name not in ("full", "quick"):
        raise ValueError(f'effort must be "full" or "quick"; got {name!r}')


def plan(name: str, rows: int) -> Effort:
    """The effort of this name, for so many learning rows."""
    check_effort(name)
    is_small = rows < 2500  # Models then differ more and cost less, so more of them are averaged.
    if name == "quick" and rows >= _FEWEST_ROWS:
        return Effort(
            visits=min(150 * rows**0.65, 100 * rows),
            checks=5,
            networks=1,
            hidden=(16, 16),
            components=(3, 1),
            screen_rows=1024,
            trees=0,
            folds=4 if is_small else 2,
            rounds=8,
            rate=0.4,
            depths=(2, 8),
            cuts=16,
            window=2048,
        )
    # Past some ten thousand rows, each needs to be seen less often.
    visits = max(40 * rows * min(1, 11_000 / rows) ** 0.5, min(28_000, 180 * rows))
    full = Effort(visits, trees=128 if 1000 <= rows < 4000 else 64)
    if not is_small:
        return full
    return full._replace(checks=12, networks=4, folds=6 * (rows >= _FEWEST_ROWS), depths=(2, 8), cuts=16)
