"""Finds real models in the folder that LITECL_TEST_MODELS names, and photos in `photos` beside it."""

import runpy

from litecl.devtools import models
from support.environment import path_in


def _folder():
    return path_in("LITECL_TEST_MODELS", "a folder of models")


def photos():
    return _folder().parent / "photos"


def model_path(name, scratch):
    """Returns a model's path. One that is kept without its weights is first inflated into `scratch`."""
    skeleton = _folder() / "skeletons" / f"{name}.npz"
    if not skeleton.exists():
        return _folder() / f"{name}.tflite"
    path = scratch / f"{name}.tflite"
    path.write_bytes(runpy.run_path(str(_folder() / "inflate.py"))["inflate"](skeleton))
    return path


def inputs_for(path, photo="astronaut.jpg"):
    return models.sample_inputs(models.reference(path), photos() / photo)


def assert_within_bounds(oracle, outputs, precision="fp32"):
    errors, bounds = oracle.errors(outputs), oracle.bounds(precision)
    assert all(error <= bound for error, bound in zip(errors, bounds, strict=True)), (errors, bounds)
