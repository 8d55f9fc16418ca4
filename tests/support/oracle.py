"""Compares a model's results under litecl with those of the host's own kernels."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import litecl
from litecl.devtools.accuracy import FP32_BOUND, HALF_BOUND, relative_error
from litecl.devtools.models import runner
from litecl.runtime.transfers import HostSlot

# Delegate options for the device's own kernels, and for a GPU's kernels on whatever device there is.
TARGETS = {"native": {}, "nvidia": {"emulate": "nvidia"}}

_HALF_STEP = 2**-10  # a float16 result may round the other way
_PLAIN = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES


class Delegated:
    """Opens a model's bytes in a stock interpreter with litecl, and exposes litecl's reports and plans."""

    def __init__(self, content, delegate=None, xnnpack=True, resolver=None, **options):
        self.delegate = delegate or litecl.load_delegate(**options)
        state = self.delegate._delegate
        earlier = state.reports
        self.interpreter = Interpreter(
            model_content=content,
            experimental_delegates=[self.delegate],
            experimental_op_resolver_type=resolver or (OpResolverType.AUTO if xnnpack else _PLAIN),
        )
        self.options = state.engine.options
        self.reports = [x for x in state.reports if not any(x is y for y in earlier)]  # one for each subgraph
        # XNNPACK comes later, so for now all delegate nodes of the first subgraph are litecl's.
        self.partitions = sum(node["op_name"] == "DELEGATE" for node in self.interpreter._get_ops_details())

    @property
    def declined(self):
        return [refusal for report in self.reports for refusal in report.declined]

    @property
    def plans(self):
        parts = [part for report in self.reports for part in report.partitions.values()]
        return [part.prepared.executable.plan for part in parts if part.prepared]

    @property
    def steps(self):
        return [step for plan in self.plans for launch in plan.launches for step in launch.steps]

    def run(self, values, signature=None):
        return run(self.interpreter, values, signature)

    def assert_delegated(self, declined=()):
        """Asserts that the operators of the declined nodes are exactly those in `declined`."""
        assert {refusal.operator for refusal in self.declined} == set(declined), self.declined
        first = self.reports[0]
        assert self.partitions or len(first.declined) == first.nodes


def check(model, *, declined=(), then=(), reference=None, oracle=None, slack=0, **options):
    """Asserts that a Model is delegated and computes what the oracle does. Returns its Delegated.

    `declined` names the operators that are expected to stay on the CPU. `then` lists more inputs to
    run after the model's own, in the same interpreter and of any shapes.
    `reference` is a twin for the oracle to run, for a model that it cannot. `oracle` replaces the host's
    with a function from inputs to outputs. Floats that are all within `slack` pass, however small they are.
    The rest go to Delegated.
    """
    content = model.build(infer_shapes=reference is None)
    delegated = Delegated(content, **options)
    delegated.assert_delegated(declined)
    if not oracle:
        twin = reference.build() if reference else content
        host = (
            Interpreter(model_content=twin)
            if (reference or model).has_custom_operator
            else reference_of(twin)
        )
    floats = FP32_BOUND if delegated.options.precision == "fp32" else HALF_BOUND

    runs = [(model, values, None) for values in (model.values, *then)]
    runs += [(subgraph, subgraph.values, key) for key, subgraph in model.signatures.items()]
    for number, (subgraph, values, key) in enumerate(runs):
        expected = oracle(values) if oracle else run(host, values, key)
        results = zip(subgraph.outputs, delegated.run(values, key), expected, strict=True)
        wrong = []
        for tensor, got, wanted in results:
            error = relative_error(got, wanted)
            if slack and wanted.dtype.kind == "f" and error < np.inf and np.allclose(got, wanted, 0, slack):
                continue
            bound = max(floats, _HALF_STEP * (wanted.dtype == np.float16))
            if error > (bound if wanted.dtype.kind in "fc" else 0):
                kernels = [step.kernel for step in delegated.steps if step.tensor == tensor.name]
                wrong.append(f"{tensor.name} by {kernels}: error {error:.3g}, {got.shape} for {wanted.shape}")
        assert not wrong, "\n".join([f"run {number} differs from the oracle:", *wrong])
        delegated.assert_delegated(declined)  # a partition may fall back to the CPU at any shape
    return delegated


def check_on_cpu(model, then=(), oracle=None, **options):
    """Asserts that a Model gives the oracle's results though none of its nodes runs on the device."""
    content = model.build()
    delegated = Delegated(content, resolver=OpResolverType.BUILTIN_REF, **options)
    stock = Interpreter(model_content=content) if model.has_custom_operator else reference_of(content)
    for values in (model.values, *then):
        expected = oracle(values) if oracle else run(stock, values)
        assert max(map(relative_error, delegated.run(values), expected)) <= FP32_BOUND
        assert not delegated.steps
    return delegated


def assert_close(results, expected, atol=1e-5):
    for got, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(np.asarray(got), wanted, atol=atol, strict=True)


def reference_of(content):
    return Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)


def default_kernels(model):
    """Returns an `oracle` for `check` that uses the kernels that run when there is no delegate at all."""
    return lambda values: run(
        Interpreter(model_content=model.build(), experimental_op_resolver_type=_PLAIN), values
    )


def runs_on_reference(model):
    try:
        run(reference_of(model.build(infer_shapes=False)), model.values)
    except (RuntimeError, ValueError):
        return False
    return True


def unbuilt(plan):
    """Returns a stand-in for an Executable, with no memory that the host's tensors could move to."""
    inputs, outputs = ([HostSlot(None, 0, 0)] * len(x) for x in (plan.inputs, plan.outputs))
    return SimpleNamespace(plan=plan, transfers=SimpleNamespace(inputs=inputs, outputs=outputs))


def compile_only(model, **options):
    """Returns a Delegated that has its plans but cannot run, which spares the driver's compiler."""
    with mock.patch("litecl.engine.Executable", lambda plan, *_, **__: unbuilt(plan)):
        delegated = Delegated(model.build(), **options)
        delegated.interpreter.allocate_tensors()
    return delegated


def run(interpreter, values, signature=None):
    if signature:
        call = interpreter.get_signature_runner(signature)
        results = call(**{f"x{number}": value for number, value in enumerate(values)})
        return [results[f"y{number}"] for number in range(len(results))]
    for detail, value in zip(interpreter.get_input_details(), values, strict=True):
        if tuple(detail["shape"]) != value.shape:
            interpreter.resize_tensor_input(detail["index"], np.array(value.shape, np.int32))
    return runner(interpreter)(values)
