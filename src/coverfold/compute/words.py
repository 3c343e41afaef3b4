"""Numbers in messages. The command line's help imports this, so it needs no numerics."""


def counted(count: int, noun: str) -> str:
    """Such as "1 row" and "1,200 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def as_percent(level: float) -> str:
    """A confidence level as people write it, such as "97.5%"."""
    return f"{100 * level:.6g}%"
