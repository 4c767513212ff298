"""Measurements of nnkit's speed, accuracy and waiting times. Run each as `python -m benchmarks.NAME`."""
