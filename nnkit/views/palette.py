"""The colours of all pictures. They are Okabe and Ito's, which people with any common colour blindness tell apart."""

from nnkit.backends.registry import registry
from nnkit.config import OPTIONS

BLUE, ORANGE, GREEN, PINK, SKY, VERMILION, YELLOW = SERIES = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#f0e442",
)
GREY = "#8a8f98"
"""For what has no backend. It shows on a light and on a dark page."""


def backend_colour(id: str | None) -> str:
    """A backend has the same colour in every picture, whichever others a session lists."""
    known = list(dict.fromkeys([*OPTIONS["backends"].default, *registry]))
    return SERIES[known.index(id) % len(SERIES)] if id in known else GREY
