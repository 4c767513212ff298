"""The `Backend` interface, the registry of backends, and the three that come with nnkit."""
