"""Registers each operator's test cases, and builds models from them."""

import zlib
from types import SimpleNamespace

from litecl.frontend.operators import OPERATORS
from support.builder import Model
from support.oracle import runs_on_reference

CASES = {}  # by operator: functions of (model, operator)


def cases(*operators):
    def declare(function):
        for operator in operators:
            CASES.setdefault(operator, []).append(function)
        return function

    return declare


def typed_cases(*operators):
    """Registers a generator that takes (model, operator, dtype) and yields after each case.

    The operator's first type gets every case. Each other type that the oracle knows gets the first case.
    """

    def declare(generator):
        def add(model, name):
            first, *others = (dtype.name for dtype in OPERATORS[name, False].types)
            list(generator(model, name, first))
            for dtype in others:
                next(generator(scratch := Model(), name, dtype))
                if runs_on_reference(scratch):
                    next(generator(model, name, dtype))

        cases(*operators)(add)
        return generator

    return declare


def model_of(operator):
    model = Model(seed=zlib.crc32(operator.encode()))
    for function in CASES[operator]:
        function(model, operator)
    return model


def spread(model, count, **parameters):
    """Yields `count` seeded combinations, among which each parameter takes each of its values."""
    assert count >= max(map(len, parameters.values()))
    orders = {name: model.random.permutation(count) for name in parameters}
    for case in range(count):
        picks = {name: values[orders[name][case] % len(values)] for name, values in parameters.items()}
        yield SimpleNamespace(**picks)
