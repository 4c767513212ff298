"""Pure functions from data to DOT, SVG and HTML."""
