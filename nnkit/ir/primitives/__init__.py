"""The primitives of the IR, each with its shape rule, its cost and its meaning. Importing a module declares them."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
