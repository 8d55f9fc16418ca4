from cases.registry import cases, spread
from support.layers import weights


def _sequences(model, name, batch, steps, features, time_major):
    """Returns an input, and the option that says how it is laid out."""
    if "SEQUENCE" not in name:
        return model.input((batch, features)), {}
    return model.input((steps, batch, features) if time_major else (batch, steps, features)), {
        "time_major": time_major
    }


def rnn(model, name, x, state, activation="TANH", **options):
    cells = state.shape[1]
    cell = [weights(model, shape) for shape in ((cells, x.shape[-1]), (cells, cells), (cells,))]
    return model.op(name, x, *cell, state, fused_activation_function=activation, **options)


def lstm(model, name, x, batch, cells, features=(), activation="TANH", **options):
    outputs = cells // 2 + 1 if "projection" in features else cells

    def gates(shape, wanted=True, count=4):
        present = [wanted and "coupled" not in features, *[wanted] * (count - 1)]
        return [weights(model, shape, "constant" if there else None) for there in present]

    inputs = [x, *gates((cells, x.shape[-1])), *gates((cells, outputs))]
    inputs += [*gates((cells,), "peephole" in features, 3), *gates((cells,))]
    for feature, shape in [("projection", (outputs, cells)), ("projection bias", (outputs,))]:
        inputs.append(weights(model, shape, "constant" if feature in features else None))
    inputs += [model.tensor((batch, size), variable=True) for size in (outputs, cells)]
    inputs += gates((cells,), "norm" in features)
    clips = {"cell_clip": 0.4, "proj_clip": 0.3} if "clip" in features else {}
    return model.op(name, *inputs, fused_activation_function=activation, **clips, **options)


_SIZES = {"batch": (1, 3), "steps": (1, 4, 7), "features": (1, 5, 16), "time_major": (False, True)}


@cases("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def simple(model, name):
    for case in spread(
        model,
        5,
        **_SIZES,
        cells=(1, 7, 32, 300),
        activation=("TANH", "RELU", "NONE", "RELU6", "RELU_N1_TO_1"),
    ):
        x, options = _sequences(model, name, case.batch, case.steps, case.features, case.time_major)
        rnn(model, name, x, model.tensor((case.batch, case.cells), variable=True), case.activation, **options)


@cases("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def gated(model, name):
    kinds = [
        (),
        ("coupled", "clip"),
        ("peephole", "projection"),
        ("norm",),
        ("coupled", "peephole", "norm", "projection", "projection bias", "clip"),
    ]
    for case in spread(
        model, 5, **_SIZES, cells=(5, 16, 270), kind=kinds, activation=("TANH", "TANH", "RELU")
    ):
        x, options = _sequences(model, name, case.batch, case.steps, case.features, case.time_major)
        lstm(model, name, x, case.batch, case.cells, case.kind, case.activation, **options)
