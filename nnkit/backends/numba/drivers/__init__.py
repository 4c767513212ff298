"""Drivers: the scalar loops round the micro-kernels, which numba compiles. One call does one task of a launch."""
