"""How cases are declared and drawn."""

import zlib
from types import SimpleNamespace

from support.builder import Model

CASES = {}  # by operator: function(model, operator)


def cases(*operators):
    def declare(function):
        CASES.update(dict.fromkeys(operators, function))
        return function

    return declare


def model_of(operator):
    model = Model(seed=zlib.crc32(operator.encode()))
    CASES[operator](model, operator)
    return model


def spread(model, count, **parameters):
    """`count` seeded combinations, among which each parameter takes each of its values."""
    assert count >= max(map(len, parameters.values()))
    orders = {name: model.random.permutation(count) for name in parameters}
    for case in range(count):
        picks = {name: values[orders[name][case] % len(values)] for name, values in parameters.items()}
        yield SimpleNamespace(**picks)
