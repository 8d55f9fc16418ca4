"""`tuning=full`: times variants on the device, and keeps those that beat the cost model's choice."""

from __future__ import annotations

import itertools
import logging
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from litecl.compiler import Layer, layers
from litecl.device.features import Sharing, sharing_of
from litecl.device.info import DeviceInfo
from litecl.errors import LiteclError
from litecl.graph.tensor import Graph
from litecl.kernels.cost import launch_price
from litecl.kernels.select import Choices, candidates, select, tuning_candidates
from litecl.kernels.variant import Variant
from litecl.options import Options
from litecl.runtime.device import Device
from litecl.runtime.executable import Executable
from litecl.runtime.progress import with_progress
from litecl.runtime.trials import Trial
from litecl.runtime.tuning_file import TuningFile

_log = logging.getLogger("litecl")

MOST_VARIANTS = 20  # for each layer; each takes about a tenth of a second to build
_REPEATS = 9
_CLEAR_WIN = 0.97  # anything closer may be noise
_RACE_SECONDS = 0.5


class Tuner:
    def __init__(self, device: Device, target: DeviceInfo, options: Options) -> None:
        self._device, self._target, self._options = device, target, options
        self._file = TuningFile(device.info, options, target.tensor_cores)
        self._known: dict[str, str] = {}

    def executable(self, graph: Graph, build: Callable[[Choices], Executable]) -> Executable:
        self._known.update(self._file.read())
        found = layers(graph, self._target, self._options)
        earlier = self._file.read_portable() if found.keys() - self._known.keys() else {}
        for key in with_progress([key for key in found if key not in self._known], "Tuning litecl"):
            self._remember(key, self._winner(found[key], earlier).label)

        # Layers that win alone can lose together, as when they no longer share a launch.
        model = f"model {graph.key}"
        winners = {key: self._known[key] for key in found}
        if model in self._known:
            return build(winners if self._known[model] == "tuned" else {})
        plain, tuned = build({}), None
        if any(label != select(found[key].job, {}).label for key, label in winners.items()):
            try:
                tuned = build(winners)
                tuned = tuned if _outruns(tuned, plain) else None
            except LiteclError as error:
                _log.info("the tuned model cannot run: %s", error)
                tuned = None
        self._remember(model, "tuned" if tuned else "fast")
        return tuned or plain

    def _remember(self, key: str, choice: str) -> None:
        self._known[key] = choice
        self._file.add({key: choice})  # at once, so that an interrupted run goes on from here

    def _winner(self, layer: Layer, earlier: Choices) -> Variant:
        """One that won `earlier` takes part too."""
        listed = [*_shortlist(layer), select(layer.job, earlier)]
        usual, *others = variants = list({variant.label: variant for variant in listed}.values())
        scores = self._scores(layer, variants)
        if scores is None:  # one of them spoils the program for all, so try them singly
            pairs = [self._scores(layer, [usual, other]) or [1.0, math.inf] for other in others]
            scores = [1.0, *(theirs / ours for ours, theirs in pairs)]
        score, variant = min(zip(scores, variants, strict=True), key=lambda pair: pair[0])
        return variant if score < _CLEAR_WIN * scores[0] else usual

    def _scores(self, layer: Layer, variants: Sequence[Variant]) -> list[float] | None:
        try:
            seconds = Trial(layer, variants, self._device).seconds(_REPEATS)
        except LiteclError as error:
            _log.info("some variants of %s cannot run: %s", layer.job.key, error)
            return None
        prices = [launch_price(variant.work(), self._target) * 1e-9 for variant in variants]
        return [own + price - min(prices) for own, price in zip(seconds, prices, strict=True)]


def _shortlist(layer: Layer) -> list[Variant]:
    """The usual choice first. Then each family in turn, at each group size, offers its next cheapest."""
    usual = select(layer.job, {})
    kinds = defaultdict(list)
    one_size = sharing_of(layer.job.device) is Sharing.EVERYTHING  # as all layers of one launch must have
    offered = candidates(layer.job) if one_size else tuning_candidates(layer.job)
    for variant in sorted(offered, key=lambda variant: variant.cost):
        if variant.label != usual.label:
            kinds[type(variant), variant.job.threads].append(variant)
    turns = (variant for turn in itertools.zip_longest(*kinds.values()) for variant in turn if variant)
    if not layer.job.traits.habits.block:  # the cost model was made for this device, so trust it a little
        turns = (variant for variant in turns if variant.cost < 2 * usual.cost)
    return [usual, *itertools.islice(turns, MOST_VARIANTS - 1)]


def _outruns(challenger: Executable, holder: Executable) -> bool:
    """Whether whole inferences are faster, copies included. The two take turns, so that drift hits both."""
    inputs = [memoryview(bytearray(span.size)) for span in holder.plan.inputs]
    outputs = [memoryview(bytearray(span.size)) for span in holder.plan.outputs]

    def seconds(executable: Executable) -> float:
        start = time.perf_counter()
        executable.run(inputs, outputs)
        return time.perf_counter() - start

    ratios: list[float] = []
    end = time.perf_counter() + _RACE_SECONDS
    while len(ratios) < 6 or time.perf_counter() < end:
        times = {x: seconds(x) for x in ((holder, challenger) if len(ratios) % 2 else (challenger, holder))}
        ratios.append(times[challenger] / times[holder])
    # On a device that others use too, the median alone can favour either by luck.
    return statistics.median(ratios) < 0.99 and statistics.quantiles(ratios, n=3)[1] < 1
