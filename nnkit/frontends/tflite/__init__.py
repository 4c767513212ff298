"""The front end for TFLite files, for Circle, which extends their schema, and for nnpackages of either."""
