"""Quantities as people read them."""

import math


def _scaled(value: float, base: int, units: tuple[str, ...]) -> str:
    for unit in units:
        if abs(value) < 999.5 or unit == units[-1]:
            break
        value /= base
    digits = 0 if abs(value) >= 99.95 or (unit == units[0] and value == int(value)) else 1 + (abs(value) < 9.995)
    return f"{value:.{digits}f} {unit}".rstrip()


def duration(seconds: float) -> str:
    return _scaled(round(seconds * 1e9), 1000, ("ns", "µs", "ms", "s")) if seconds else "0"


def size(nbytes: float) -> str:
    return _scaled(nbytes, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def amount(count: float, unit: str = "") -> str:
    """Such as "25.6 M", or "223 GFLOP/s"."""
    return _scaled(count, 1000, tuple(prefix + unit for prefix in ("", "k", "M", "G", "T")))


def number(value: float | None) -> str:
    """Three significant digits, or all of a whole number's."""
    if value is None or math.isnan(value):
        return "–"
    return f"{int(value):,}" if abs(value) < 1e7 and (value == int(value) or abs(value) >= 1000) else f"{value:.3g}"


def error(value: float | None) -> str:
    return "–" if value is None else "0" if not value else f"{value:.1e}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
