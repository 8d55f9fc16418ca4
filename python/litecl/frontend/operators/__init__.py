"""This package declares every supported operator. The function that imports a node also declines it."""

import importlib
import pkgutil

from litecl.frontend.operators.declaration import OPERATORS

__all__ = ["OPERATORS"]

for _module in pkgutil.iter_modules(__path__):  # each declares its operators as it is imported
    importlib.import_module(f"{__name__}.{_module.name}")
