"""`litecl compile`"""

from __future__ import annotations

import contextlib
import logging
import sys
from collections.abc import Iterator
from logging.handlers import BufferingHandler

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
    with _cache_failures_raised():
        trial = Trial(model, given)
        trial.build(inputs)
        _build_other_signatures(trial)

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


@contextlib.contextmanager
def _cache_failures_raised() -> Iterator[None]:
    """The delegate only logs that it cannot write to its cache, but here that is the whole job."""
    logger, records = logging.getLogger("litecl"), BufferingHandler(sys.maxsize)
    level, propagate = logger.level, logger.propagate
    logger.setLevel(logging.INFO)
    logger.addHandler(records)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(records)
        logger.setLevel(level)
        logger.propagate = propagate
        for record in records.buffer:
            if logger.isEnabledFor(record.levelno):
                logger.handle(record)
    for message in (record.getMessage() for record in records.buffer):
        if message.startswith("cannot write to the cache"):
            raise LiteclError(message)
