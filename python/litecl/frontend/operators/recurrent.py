"""Imports RNNs and LSTMs. What the input adds to the gates is one matrix product for all steps."""

from __future__ import annotations

from litecl.errors import require, require_shapes
from litecl.frontend.operators.declaration import Node, operator
from litecl.ir import compute, views
from litecl.ir import elementwise as ew
from litecl.ir.recurrence import recur
from litecl.ir.tensor import Shape, Tensor

# By TfLiteFusedActivation.
_ACTIVATIONS = {0: "none", 1: "relu", 2: "relu_n1_to_1", 3: "relu6", 4: "tanh", 6: "logistic"}

# The indices of an LSTM's inputs. Where there is one for each gate, this is the first.
_WEIGHTS, _FEEDBACK, _PEEPHOLES, _BIASES, _PROJECTION, _OUTPUT, _CELL, _GAINS = 1, 5, 9, 12, 16, 18, 19, 20


def _activation(node: Node) -> str:
    require(node.options.activation in _ACTIVATIONS, "its activation is not supported")
    return _ACTIVATIONS[node.options.activation]


def _shaped(node: Node, index: int, shape: Shape) -> Tensor:
    x = node.input(index)
    require_shapes(x.shape == shape, f"input {index} is {list(x.shape)}, not {list(shape)}")
    return x


def _sequences(node: Node) -> Tensor:
    """Returns the input as [batch, steps, features]."""
    if not hasattr(node.options, "time_major"):
        x = node.input(0, rank=2)
        return views.reshape(x, (x.shape[0], 1, x.shape[1]))
    x = node.input(0, rank=3)
    require_shapes(x.shape[1 - node.options.time_major], "it has no steps")
    return views.move_axis(x, int(node.options.time_major), 0)


def _finish(node: Node, outputs: Tensor, state: int) -> Tensor:
    """Saves the last step of [batch, steps, outputs] as the state, and returns all in the input's layout."""
    batch, steps, size = outputs.shape
    node.update(state, views.part(outputs, 1, steps - 1, steps))
    if not hasattr(node.options, "time_major"):
        return views.reshape(outputs, (batch, size))
    return views.move_axis(outputs, 0, int(node.options.time_major))


@operator("RNN", "activation")
@operator("UNIDIRECTIONAL_SEQUENCE_RNN", "time_major:? activation")
def rnn(node: Node) -> Tensor:
    x, weights = _sequences(node), node.input(1, rank=2)
    cells = weights.shape[0]
    operands = {
        "drive": ew.add(compute.matmul(x, weights), _shaped(node, 3, (cells,))),
        "feedback": views.transpose(_shaped(node, 2, (cells, cells)), (1, 0)),
        "first_output": _shaped(node, 4, (x.shape[0], cells)),
    }
    return _finish(node, recur(operands, _activation(node))[0], 4)


def _gates(node: Node, indices: list[int], shape: Shape, coupled_sign: int = -1) -> Tensor:
    """Concatenates the inputs at `indices`, one for each gate, along the first axis.

    An input gate that is coupled to the forget gate is 1 - logistic(f), which is logistic(-f).
    """
    rest = [_shaped(node, index, shape) for index in indices[1:]]
    first = _shaped(node, indices[0], shape) if node.has(_WEIGHTS) else ew.multiply(rest[0], coupled_sign)
    return views.concat([first, *rest], 0)


def _four(first: int) -> list[int]:
    return list(range(first, first + 4))


_LSTM = "activation cell_clip:f projection_clip:f"
_LSTM_NOTES = "With coupled gates, peepholes, projection, clipping and layer normalisation; up to 1,365 cells"


@operator("LSTM", f"{_LSTM} basic_kernel", notes=_LSTM_NOTES)
@operator("UNIDIRECTIONAL_SEQUENCE_LSTM", f"{_LSTM} time_major:?", notes=_LSTM_NOTES)
def lstm(node: Node) -> Tensor:
    options, x = node.options, _sequences(node)
    require(not getattr(options, "basic_kernel", 0), "the basic LSTM kernel is not supported")
    (batch, _, features), (cells, outputs) = x.shape, node.input(_FEEDBACK + 3, rank=2).shape
    drive = compute.matmul(x, _gates(node, _four(_WEIGHTS), (cells, features)))
    biases, normalised = _gates(node, _four(_BIASES), (cells,)), node.has(_GAINS + 1)
    operands = {
        "drive": drive if normalised else ew.add(drive, biases),
        "feedback": views.transpose(_gates(node, _four(_FEEDBACK), (cells, outputs)), (1, 0)),
        "first_output": views.reshape(node.input(_OUTPUT), (batch, outputs)),
        "first_cell": views.reshape(node.input(_CELL), (batch, cells)),
    }
    if normalised:
        operands["gain"] = views.reshape(_gates(node, _four(_GAINS), (cells,), coupled_sign=1), (4, cells))
        operands["shift"] = views.reshape(biases, (4, cells))
    if node.has(_PEEPHOLES + 1):
        indices = [_PEEPHOLES + gate for gate in (0, 1, 2, 2)]  # the cell gate's is a filler, never read
        operands["peephole"] = views.reshape(_gates(node, indices, (cells,)), (4, cells))
    if node.has(_PROJECTION):
        operands["projection"] = views.transpose(_shaped(node, _PROJECTION, (outputs, cells)), (1, 0))
        if node.has(_PROJECTION + 1):
            operands["projection_bias"] = _shaped(node, _PROJECTION + 1, (outputs,))
    else:
        require(outputs == cells, "it has no projection from its cells to its outputs")
    sequence, cell = recur(operands, _activation(node), options.cell_clip, options.projection_clip)
    node.update(_CELL, cell)
    return _finish(node, sequence, _OUTPUT)
