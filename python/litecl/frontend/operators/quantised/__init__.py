"""This package imports quantised operators, with the integer arithmetic of TFLite's reference kernels."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):  # each declares its forms as it is imported
    importlib.import_module(f"{__name__}.{_module.name}")
