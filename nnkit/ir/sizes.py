"""Rounding whole numbers up."""


def ceil_div(size: int, unit: int) -> int:
    return -(-size // unit)


def round_up(size: int, unit: int) -> int:
    return ceil_div(size, unit) * unit


def power_of_two(size: int) -> int:
    """The least that is no smaller."""
    return 1 << max(size - 1, 0).bit_length()
