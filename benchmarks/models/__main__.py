"""Builds the named models or groups, and prints the path of each file."""

import argparse

from benchmarks.command import model_name
from benchmarks.models import GROUPS, select

parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
parser.add_argument("models", nargs="*", type=model_name, default=list(GROUPS), help="default: all of them")
for workload in select(parser.parse_args().models):
    print(workload.path)
