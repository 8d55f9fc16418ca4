"""The one way in which a model that runs on litecl is compared with the host's own kernels."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import litecl
from litecl.cli.accuracy import FP32_BOUND, HALF_BOUND, relative_error
from litecl.cli.models import runner

# Delegate options for the device's own kernels, and for a GPU's kernels on whatever device there is.
TARGETS = {"native": {}, "nvidia": {"emulate": "nvidia"}}

_PLAIN = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES


class Delegated:
    """The bytes of a model in a stock interpreter with litecl, and what litecl made of them."""

    def __init__(self, content, delegate=None, xnnpack=True, **options):
        self.delegate = delegate or litecl.load_delegate(**options)
        state = self.delegate._delegate
        earlier = len(state.reports)
        self.interpreter = Interpreter(
            model_content=content,
            experimental_delegates=[self.delegate],
            experimental_op_resolver_type=OpResolverType.AUTO if xnnpack else _PLAIN,
        )
        self.options = state.engine.options
        self.reports = list(state.reports)[earlier:]  # one for each subgraph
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
        return _run(self.interpreter, values, signature)

    def assert_delegated(self, declined=()):
        """All nodes were taken, but for some of each of the operators in `declined`."""
        assert {refusal.operator for refusal in self.declined} == set(declined), self.declined
        first = self.reports[0]
        assert bool(self.partitions) == (len(first.declined) < first.nodes)


def check(model, *, declined=(), then=(), reference=None, **options):
    """Asserts that a Model is delegated and computes what the oracle does. Returns its Delegated.

    `declined` names the operators that are expected to stay on the CPU. `then` lists more inputs to
    run after the model's own, in the same interpreter and of any shapes.
    `reference` is a twin for the oracle to run, for a model that it cannot. The rest go to Delegated.
    """
    content = model.build(infer_shapes=reference is None)
    delegated = Delegated(content, **options)
    delegated.assert_delegated(declined)
    resolver = OpResolverType.AUTO if (reference or model).has_custom_operator else OpResolverType.BUILTIN_REF
    oracle = Interpreter(
        model_content=reference.build() if reference else content, experimental_op_resolver_type=resolver
    )
    floats = FP32_BOUND if delegated.options.precision == "fp32" else HALF_BOUND

    runs = [(model, values, None) for values in (model.values, *then)]
    runs += [(subgraph, subgraph.values, key) for key, subgraph in model.signatures.items()]
    for number, (subgraph, values, key) in enumerate(runs):
        results = zip(subgraph.outputs, delegated.run(values, key), _run(oracle, values, key), strict=True)
        wrong = []
        for tensor, got, wanted in results:
            error = relative_error(got, wanted)
            if error > (floats if wanted.dtype.kind in "fc" else 0):
                kernels = [step.kernel for step in delegated.steps if step.tensor == tensor.name]
                wrong.append(f"{tensor.name} by {kernels}: error {error:.3g}, {got.shape} for {wanted.shape}")
        assert not wrong, "\n".join([f"run {number} differs from the oracle:", *wrong])
    return delegated


def compile_only(model, **options):
    """A Delegated that has its plans but cannot run, which spares the driver's compiler."""
    with mock.patch("litecl.runtime.engine.Executable", lambda plan, *_, **__: SimpleNamespace(plan=plan)):
        delegated = Delegated(model.build(), **options)
        delegated.interpreter.allocate_tensors()
    return delegated


def _run(interpreter, values, signature):
    if signature:
        call = interpreter.get_signature_runner(signature)
        results = call(**{f"x{number}": value for number, value in enumerate(values)})
        return [results[f"y{number}"] for number in range(len(results))]
    for detail, value in zip(interpreter.get_input_details(), values, strict=True):
        if tuple(detail["shape"]) != value.shape:
            interpreter.resize_tensor_input(detail["index"], np.array(value.shape, np.int32))
    return runner(interpreter)(values)
