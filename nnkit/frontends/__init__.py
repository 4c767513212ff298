"""Front ends: each reads one file format into a `Model`."""
