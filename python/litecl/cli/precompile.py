"""`litecl compile`"""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np

from litecl.cli import models
from litecl.cli.inputs import Files, Shapes, inputs_for
from litecl.cli.output import Outcome, counted
from litecl.cli.trial import Given, Model, Trial, require_model
from litecl.errors import LiteclError
from litecl.options import parse_options


def compile(given: Given, model: Model, files: Files = None, shapes: Shapes = None) -> Outcome:
    """Fill the cache for a model, so that a later start compiles nothing."""
    require_model(model)
    folder = parse_options(given).cache_dir
    if not folder:
        raise LiteclError("the cache is off, so there is nothing to fill")
    inputs = inputs_for(model, files, shapes)
    _require_room(folder)
    trial = Trial(model, given)
    trial.build(inputs)
    _build_other_signatures(trial)
    _require_room(folder)

    built, unreached = len(trial.prepared), len(trial.partitions) - len(trial.prepared)
    text = [*trial.text(), f"Compiled {counted(built, 'partition')} into {folder}"]
    if unreached:
        text.append(f"Not compiled: {counted(unreached, 'partition')} that these inputs do not reach")
    return Outcome({**trial.facts(), "cache_dir": folder, "compiled": built, "unreached": unreached}, text)


def _build_other_signatures(trial: Trial) -> None:
    random = np.random.default_rng(0)
    for key in trial.interpreter.get_signature_list():
        if len(trial.prepared) < len(trial.partitions):
            run = trial.interpreter.get_signature_runner(key)
            details = run.get_input_details().items()
            run(**{name: models.sample(x["shape"], x["dtype"], random) for name, x in details})


def _require_room(folder: Path) -> None:
    """The delegate goes on without a cache that it cannot write, but here that is a failure."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(1 << 16))
    except OSError as error:
        raise LiteclError(f"cannot write to the cache {folder}: {error.strerror}") from None
