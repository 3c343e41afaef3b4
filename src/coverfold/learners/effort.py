"""How much work goes into learning a density."""

from typing import NamedTuple

_FEWEST_ROWS = 20  # Fewer can be split into no useful folds, so they get a forest alone.


class Effort(NamedTuple):
    """The size of each stage, for one table."""

    screen_rows: int  # From which the features' relevance is judged
    trees: int  # In the forest. Without one there are no kernels.
    folds: int  # Of boosting, each with a model of its own. 0 turns it off.
    rounds: int  # The most, for each output
    rate: float
    window: int  # The most rows from which a boosted tree chooses its splits
    networks: int
    hidden: tuple[int, ...]
    components: tuple[int, int]  # A network's, in each of its charts
    visits: float  # The rows that a network learns from, repeats included
    checks: int  # On its held-out rows, at any of which it may stop


def check_effort(name: str) -> None:
    """Refuse any but the names that users can give."""
    if not isinstance(name, str) or name not in ("full", "quick"):
        raise ValueError(f'effort must be "full" or "quick"; got {name!r}')


def plan(name: str, rows: int) -> Effort:
    """The effort of this name, for so many learning rows."""
    check_effort(name)
    is_small = rows < 2500  # Models then differ more and cost less, so more of them are averaged.
    if name == "quick" and rows >= _FEWEST_ROWS:
        visits = min(150 * rows**0.65, 100 * rows)
        return Effort(1024, 0, 4 if is_small else 2, 8, 0.4, 2048, 1, (16, 16), (3, 1), visits, 5)
    # Past some ten thousand rows, each needs to be seen less often.
    visits = max(40 * rows * min(1, 11_000 / rows) ** 0.5, min(96_000, 180 * rows))
    trees = min(max(400_000 // rows // 16 * 16, 64), 160)
    folds, networks = (6 * (rows >= _FEWEST_ROWS), 4) if is_small else (4, 2)
    return Effort(20_000, trees, folds, 40, 0.25, 4096, networks, (32, 32, 32), (3, 5), visits, 20)
