"""Seeded random graphs. A seed gives the same graph whatever else is in its model."""

import math
from dataclasses import dataclass

import numpy as np

from support import layers
from support.builder import Tensor

_EXTENTS = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 16, 19, 33)
_LARGEST = 6000  # elements


@dataclass(frozen=True)
class Value:
    tensor: Tensor
    shape: tuple
    # Whether every device gets the same bits. Only then may a comparison or a rounding follow.
    exact: bool
    bound: float  # about how large its elements are

    @property
    def dtype(self):
        return self.tensor.dtype

    @property
    def rank(self):
        return len(self.shape)


_STEPS = []


def step(weight=1, kinds="fib", ranks=range(7), exact=False):
    """Declares a method that extends the graph from a value of one of these kinds of type and ranks."""

    def fits(x):
        return np.dtype(x.dtype).kind in kinds and x.rank in ranks and (x.exact or not exact)

    def declare(method):
        _STEPS.extend([(fits, method)] * weight)
        return method

    return declare


class RandomGraph:
    def __init__(self, model, seed):
        model.generator = self.random = np.random.default_rng(seed)
        self.model, self.unread, self.uses_cpu = model, {}, False
        shape = self.shape(self.pick((0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6)))
        self.values = [self.fresh(shape, self.pick(["float32"] * 6 + ["int32", "int64"]), constant=False)]
        for _ in range(self.random.integers(4, 15)):
            x = self.values[-1] if self.chance(0.6) else self.pick(self.values)
            if x.bound > 30:
                x = self.tamed(x)
            methods = [method for fits, method in _STEPS if fits(x)]
            (self.pick(methods) if math.prod(x.shape) <= _LARGEST else RandomGraph.reduce)(self, x)
        also = [x.tensor for x in self.values if self.chance(0.15)]  # inputs, and results that are read
        model.output(*self.unread, *also)

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return bool(self.random.random() < probability)

    def axis(self, x):
        return int(self.random.integers(x.rank))

    def shape(self, rank):
        while math.prod(shape := tuple(self.pick(_EXTENTS) for _ in range(rank))) > _LARGEST // 3:
            pass
        return shape

    def fresh(self, shape, dtype, constant=None):
        whole = np.dtype(dtype).kind == "i"
        values = (
            np.asarray(self.random.integers(-4, 5, shape), dtype) if whole else self.model.noise(shape, dtype)
        )
        constant = self.chance(0.5) if constant is None else constant
        return Value((self.model.constant if constant else self.model.feed)(values), tuple(shape), True, 3)

    def partner(self, x, fits, shape, exact=False):
        """An earlier value whose shape `fits`, or a new one of `shape`."""
        earlier = [y for y in self.values if y.dtype == x.dtype and fits(y.shape) and y.bound <= 30]
        earlier = [y for y in earlier if y.exact or not exact]
        return self.pick(earlier) if earlier and self.chance(0.6) else self.fresh(shape, x.dtype)

    def broadcastable(self, x, most_axes, exact=False):
        def fits(shape):
            pairs = zip(shape[::-1], x.shape[::-1], strict=False)
            matching = len(shape) <= most_axes and all(a == b or 1 in (a, b) for a, b in pairs)
            return matching and math.prod(np.broadcast_shapes(shape, x.shape)) <= _LARGEST

        shape = [1 if self.chance(0.3) else n if n > 1 else self.pick((1, 3)) for n in (1, *x.shape)]
        shape = tuple(shape[self.random.integers(len(shape) + 1) :][-most_axes:])
        return self.partner(x, fits, shape if fits(shape) else (), exact)

    def keep(self, tensor, shape, sources, exact=True, bound=None):
        for x in sources:
            self.unread.pop(x.tensor, None)
        self.unread[tensor] = None
        exact = (exact or tensor.dtype != "float32") and all(x.exact for x in sources)
        self.values.append(Value(tensor, tuple(shape), exact, bound or max(x.bound for x in sources)))
        return self.values[-1]

    def node(self, name, inputs, shape=None, dtype=None, exact=True, bound=None, **options):
        sources = [x for x in inputs if isinstance(x, Value)]
        shape = np.broadcast_shapes(*(x.shape for x in sources)) if shape is None else shape
        tensors = [x.tensor if isinstance(x, Value) else x for x in inputs]
        result = self.model.op(name, *tensors, shape=shape, dtype=dtype or sources[0].dtype, **options)
        return self.keep(result, shape, sources, exact, bound)

    def tamed(self, x):
        if x.dtype == "float32":
            return self.node("TANH", [x], exact=False, bound=1)
        flat = self.node("RESHAPE", [x, [-1]], (math.prod(x.shape),))
        small = self.node("FLOOR_MOD", [flat, np.array(7, x.dtype)], bound=7)
        return self.node("RESHAPE", [small, np.array(x.shape, np.int32)], x.shape)

    @step(4, "f")
    def smooth(self, x):
        self.node(self.pick(("TANH", "LOGISTIC", "SIN", "COS", "ELU", "HARD_SWISH")), [x], exact=False)

    @step(2, "f")
    def piecewise(self, x):
        steps = ("FLOOR", "ROUND", "SIGN") if x.exact else ()
        self.node(self.pick(("RELU", "RELU6", "ABS", "NEG", *steps)), [x])

    @step(7, "fi")
    def arithmetic(self, x):
        name = self.pick(("ADD", "SUB", "MUL", *(("MAXIMUM", "MINIMUM") if x.rank <= 5 else ())))
        y = self.broadcastable(x, 6 if len(name) == 3 else 5)
        options = {"fused_activation_function": self.pick(("NONE", "NONE", "RELU"))} if len(name) == 3 else {}
        bound = x.bound * y.bound if name == "MUL" else x.bound + y.bound
        self.node(name, self.pick(([x, y], [y, x])), exact=not options, bound=bound, **options)

    @step(2, "fi", range(5), exact=True)
    def compare(self, x):
        y = self.broadcastable(x, 4, exact=True)
        self.node(self.pick(("LESS", "GREATER_EQUAL", "NOT_EQUAL")), [x, y], dtype="bool", bound=1)

    @step(3, "b", range(5))
    def logic(self, x):
        self.node(self.pick(("LOGICAL_AND", "LOGICAL_OR")), [self.broadcastable(x, 4), x])

    @step(2, "fi", range(5))
    def select(self, x):
        conditions = [y for y in self.values if y.dtype == "bool" and y.shape == x.shape]
        condition = self.pick(conditions) if conditions else self.fresh(x.shape[1:], "bool", constant=False)
        self.node("SELECT_V2", [condition, x, self.broadcastable(x, 4)], dtype=x.dtype)

    @step(2, exact=True)
    def cast(self, x):
        self.node("CAST", [x], dtype=self.pick(("float32", "float32", "int32", "int64", "bool")))

    @step(2, "f")
    def on_cpu(self, x):
        self.uses_cpu = True
        self.keep(layers.on_cpu(self.model, x.tensor), x.shape, [x])

    @step(4, ranks=range(1, 7))
    def reduce(self, x):
        axes, keep = sorted({self.axis(x) for _ in range(self.pick((1, 1, 2, 3)))}), self.chance(0.5)
        shape = [1 if axis in axes else n for axis, n in enumerate(x.shape) if keep or axis not in axes]
        names = (
            ("REDUCE_ANY", "REDUCE_ALL") if x.dtype == "bool" else ("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN")
        )
        name, count = self.pick(names), math.prod(x.shape[axis] for axis in axes)
        name = "MEAN" if name == "SUM" and count > 40 else name  # the oracle's own rounding would show
        bound = x.bound * (count if name == "SUM" else 1)
        self.node(name, [x, axes], shape, exact="REDUCE" in name, bound=bound, keep_dims=keep)

    @step(1, "f", range(1, 7), exact=True)
    def arg_extreme(self, x):
        axis = self.axis(x)
        shape, name = np.delete(x.shape, axis).tolist(), self.pick(("ARG_MAX", "ARG_MIN"))
        self.node(name, [x, axis], shape, "int32", bound=x.shape[axis], output_type="INT32")

    @step(1, "fi", range(1, 7))
    def largest(self, x):
        count = int(self.random.integers(x.shape[-1])) + 1
        shape = (*x.shape[:-1], count)
        results = [self.model.tensor(shape, dtype) for dtype in (x.dtype, "int32")]
        self.model.op("TOPK_V2", x.tensor, count, outputs=results)
        for result in results[: 1 + x.exact]:
            self.keep(result, shape, [x], bound=max(x.bound, x.shape[-1]))

    @step(1, "fi", range(1, 7))
    def running_sum(self, x):
        axis, options = self.axis(x), {"exclusive": self.chance(0.5), "reverse": self.chance(0.5)}
        if x.shape[axis] <= 200:
            self.node("CUMSUM", [x, axis], exact=False, bound=x.bound * x.shape[axis], **options)

    @step(2, "f", range(1, 7))
    def softmax(self, x):
        self.node("SOFTMAX", [x], exact=False, bound=1, beta=1)

    @step(3, "f", range(2, 6))
    def matmul(self, x):
        adjoint_x, adjoint_y, n = self.chance(0.3), self.chance(0.5), self.pick(_EXTENTS)
        m, k = x.shape[-2:][:: -1 if adjoint_x else 1]
        batch = [self.pick((1, extent)) for extent in x.shape[self.axis(x) : -2]]
        shape = (*batch, *((n, k) if adjoint_y else (k, n)))
        y = self.partner(x, shape.__eq__, shape)
        if k <= 200:
            options = {
                "exact": False,
                "bound": x.bound * y.bound * k**0.5,
                "adj_x": adjoint_x,
                "adj_y": adjoint_y,
            }
            self.node("BATCH_MATMUL", [x, y], (*x.shape[:-2], m, n), **options)

    @step(6, "f", [4])
    def window(self, x):
        size, stride = (tuple(self.pick(choices) for _ in "hw") for choices in ((1, 2, 3), (1, 1, 2)))
        name, channels = (
            self.pick(("conv", "conv", "depthwise", "MAX_POOL_2D", "AVERAGE_POOL_2D")),
            x.shape[3],
        )
        if name == "conv":
            channels = self.pick(_EXTENTS)
            result = layers.conv(self.model, x.tensor, (channels, *size, x.shape[3]), stride=stride)
        elif name == "depthwise":
            result = layers.depthwise(self.model, x.tensor, (1, *size, channels), stride=stride)
        else:
            result = layers.pool(self.model, name, x.tensor, size, stride)
        space = (math.ceil(extent / gap) for extent, gap in zip(x.shape[1:3], stride, strict=True))
        self.keep(result, (x.shape[0], *space, channels), [x], exact=False, bound=2 * x.bound)

    @step(4)
    def reshape(self, x):
        shape, rest = [], math.prod(x.shape)
        for _ in range(self.pick((0, 1, 2, 3, 3, 4, 5))):
            shape.append(self.pick([n for n in range(1, min(rest, 64) + 1) if rest % n == 0]))
            rest //= shape[-1]
        shape = self.random.permutation([*shape, rest]).tolist()
        self.node("RESHAPE", [x, shape], shape)

    @step(3, ranks=range(2, 7))
    def transpose(self, x):
        order = self.random.permutation(x.rank).tolist()
        self.node("TRANSPOSE", [x, order], [x.shape[axis] for axis in order])

    @step(3, ranks=range(1, 6))
    def slice(self, x):
        starts = [int(self.random.integers(extent)) for extent in x.shape]
        index = tuple(
            self.pick((slice(None), slice(at, None, self.pick((1, 2, -1))), slice(at + 1), at))
            for at in starts
        )
        self.keep(layers.strided_slice(self.model, x.tensor, index), np.empty(x.shape)[index].shape, [x])

    @step(2, "fi", range(1, 6))
    def pad(self, x):
        border = [[self.pick((0, 0, 1, min(extent, 4))) for _ in "ab"] for extent in x.shape]
        shape = [extent + sum(margin) for extent, margin in zip(x.shape, border, strict=True)]
        name, options = self.pick((("PAD", {}), ("MIRROR_PAD", {"mode": "SYMMETRIC"})))
        if math.prod(shape) <= 4 * _LARGEST:
            self.node(name, [x, border], shape, **options)

    @step(3, ranks=range(1, 7))
    def concatenate(self, x):
        axis = self.axis(x)

        def with_extent(extent, shape=x.shape):
            return (*shape[:axis], extent, *shape[axis + 1 :])

        def fits(shape):
            return len(shape) == x.rank and with_extent(0, shape) == with_extent(0)

        parts = [self.partner(x, fits, with_extent(self.pick((1, 2, 4)))) for _ in range(self.pick((1, 2)))]
        parts.insert(self.pick((0, 1)), x)
        self.node("CONCATENATION", parts, with_extent(sum(y.shape[axis] for y in parts)), axis=axis)

    @step(1, ranks=range(1, 7))
    def tile_or_reverse(self, x):
        axis = self.axis(x)
        if self.chance(0.5):
            self.node("REVERSE_V2", [x, [axis]])
        else:
            multiples = [1 + (other == axis) for other in range(x.rank)]
            self.node("TILE", [x, multiples], np.multiply(x.shape, multiples).tolist())

    @step(2, ranks=range(1, 6))
    def gather(self, x):
        axis, shape = self.axis(x), [self.pick((1, 2, 4)) for _ in range(self.pick((0, 1, 2)))]
        indices = self.model.integers(0, x.shape[axis], shape)
        self.node("GATHER", [x, indices], (*x.shape[:axis], *shape, *x.shape[axis + 1 :]), axis=axis)

    @step(1, "fi", range(1, 7))
    def scatter(self, x):
        shape = [self.pick((2, 5)), *x.shape[1:]]
        points = self.model.integers(0, shape[0], (x.shape[0], 1))
        self.node("SCATTER_ND", [points, x, shape], shape, exact=False, bound=x.bound * x.shape[0])
