"""Turns tokens into further tokens: it prefills, decodes and samples, a few steps ahead of its consumer."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from litecl.api.compiled import Works
from litecl.delegate.delegate import LoadedDelegate
from litecl.errors import Declined, LiteclError, MegakernelTimeout, OutOfMemory
from litecl.ir.tensor import INT32, Array, Graph
from litecl.llm.outline import Outline, Signature
from litecl.llm.sampler import NO_TOKEN, Method, sampler_graph, settings_of
from litecl.llm.sampling import Sampling
from litecl.llm.steps import DeviceSteps, Steps
from litecl.llm.stored_graphs import StoredGraphs
from litecl.plan import Plan, Weight
from litecl.runtime.copies import copy_of
from litecl.runtime.lanes import lanes_of
from litecl.runtime.plan_work import PlanWork
from litecl.runtime.submission import Place, Resident, Submission, Value, submit
from litecl.util import forks
from litecl.util.process import entry_point
from litecl.util.threads import Background

_log = logging.getLogger("litecl")
T = TypeVar("T")

_STEPS_AHEAD = 3  # on a GPU, so that it has work while the host reads a token
# A prompt with no more new tokens is decoded, so a short first question waits for no prefill's build.
_MOST_DECODED = 48
_MOST_TIMEOUTS = 8  # each leaves one more plan as separate launches
_STEP = Place(0, 8, (2,), INT32)


class _Answer:
    """Holds the progress of one call of `tokens`."""

    def __init__(self, prompt: Sequence[int], sampling: Sampling, end: int) -> None:
        self.ids, self.sampling, self.end = list(prompt), sampling, end  # `end` is the most ids
        self.settings: list[Value] = []
        self.step: Value | None = None  # the next to run
        self.ahead: deque[Submission] = deque()  # the samplers whose tokens have not been read


class Decoder:
    """Drives a model's signatures. Threads and answers take turns at its one cache."""

    def __init__(
        self,
        models: Mapping[str, bytes],
        name: str,
        loaded: LoadedDelegate,
        context_length: int | None = None,
    ) -> None:
        self.delegate_address, self._delegate = loaded._get_native_delegate_pointer(), loaded._delegate
        device = self._delegate.engine.device
        if (size := sum(map(len, models.values()))) > device.info.global_memory:
            raise OutOfMemory(
                f"{name} has {size:,} bytes, and {device.info.name} only {device.info.global_memory:,}"
            )
        self._graphs: StoredGraphs | None = StoredGraphs(models, loaded, name, context_length)
        self._works, self._lane = Works(self._delegate.engine), lanes_of(device).of_thread()
        self._open: Steps | None = self._steps_for(self._graphs, name)
        self._outline = outline = self._open.outline
        if (context_length or 0) > outline.keys:
            raise ValueError(
                f"context_length is {context_length:,}, and {name} holds only {outline.keys:,} tokens"
            )
        self.context_length, self.cache_bytes = context_length or outline.keys, sum(outline.state_bytes)
        too_large = max(outline.state_bytes) > device.info.max_allocation
        if isinstance(self._open, DeviceSteps) and (
            too_large or size + self.cache_bytes > device.info.global_memory
        ):
            raise OutOfMemory(
                f"{name} has {size:,} bytes and a cache of {self.cache_bytes:,}, which {device.info.name} "
                "cannot hold; a shorter context_length helps if the cache's length is a placeholder"
            )
        self.vocabulary, self._decode = outline.vocabulary, outline.signatures[0]
        self._steps_ahead = _STEPS_AHEAD if outline.is_positional and not device.info.is_cpu else 1
        self._prepared: set[Signature | Method] = set()
        self._samplers: dict[Method, PlanWork] = {}
        self._lock = threading.RLock()
        # The tokens in the cache, but those of `_answer`. It is None after a failure.
        self._cached: list[int] | None = []
        self._answer: _Answer | None = None  # whose steps are running
        self._unchecked: list[Submission] = []  # steps that no sampler follows
        forks.protect(self)

    def _steps_for(self, graphs: StoredGraphs, name: str) -> Steps:
        try:
            return DeviceSteps(graphs, self._works, self._lane)
        except Declined as reason:
            from litecl.llm.host_steps import HostSteps

            _log.warning("litecl: %s runs slowly, with its cache on the host: %s", name, reason)
            return HostSteps(graphs.stages())

    def claim_nodes(self) -> None:
        """Makes the delegate's reports, which a warm start does without."""
        if graphs := self._graphs:
            graphs.stages()

    def tokens(self, prompt: Sequence[int], sampling: Sampling, count: int) -> Generator[int, None, None]:
        """Yields up to `count` tokens, and fewer if the context fills."""
        answer = _Answer(prompt, sampling, min(len(prompt) + count, self.context_length))
        advance = partial(self._next, answer)
        for _ in range(len(prompt), answer.end):
            yield self._in_turn(advance)

    def logits(self, ids: Sequence[int], count: int = 1) -> Array:
        """Returns the logits after each of the last `count` ids."""

        def decode() -> Array:
            first = len(ids) - count
            self._fill(ids[:first])
            rows = [
                self._steps.run(self._decode, _step(at, [ids[at]]), self._unchecked)
                for at in range(first, len(ids))
            ]
            self._cached = list(ids)
            self._check()
            return np.array(
                [x.producer.read(x.place) if isinstance(x, Resident) else x for x in rows], np.float32
            )

        return self._in_turn(decode)

    def graphs(self) -> dict[str, Graph]:
        """Returns each signature's graph as it is compiled, unless the model runs through the interpreter."""
        found = {x.name: graph for x in self._outline.signatures if (graph := self._steps.graph(x))}
        self._save_graphs()
        return found

    def build(self) -> list[Plan]:
        """Builds the final plans of all signatures, which it returns, and of greedy sampling."""

        def plans() -> list[Plan]:
            self._prepare([*self._outline.signatures, Method()])
            return [plan for x in self._outline.signatures if (plan := self._steps.plan(x))]

        self._in_turn(plans)
        self._delegate.wait_for_builds(None)
        return self._in_turn(plans)

    @property
    def weight_bytes(self) -> int:
        return sum(
            {
                x.key: x.nbytes for plan in self.build() for x in plan.arguments if isinstance(x, Weight)
            }.values()
        )

    @property
    def device_bytes(self) -> int:
        own = sum(plan.activation_bytes - sum(plan.inputs) for plan in self.build())
        return self.weight_bytes + self.cache_bytes + own

    def close(self) -> None:
        with self._lock:
            was_open, self._open, self._answer, self._unchecked = bool(self._open), None, None, []
            self._graphs, self._samplers = None, {}
            vars(self).pop("_works", None)
            if was_open and not forks.is_child():
                entry_point(self._lane.owner.release_memory)()

    @property
    def _steps(self) -> Steps:
        if not self._open:
            raise LiteclError("this model is closed; open it again with litecl.LanguageModel")
        return self._open

    @entry_point
    def _in_turn(self, call: Callable[[], T]) -> T:
        """Makes a call that uses the cache. A failure empties the cache. After a timeout it tries again."""
        with self._lock:
            for _ in range(_MOST_TIMEOUTS):
                with contextlib.suppress(MegakernelTimeout):
                    return self._attempt(call)
            return self._attempt(call)

    def _attempt(self, call: Callable[[], T]) -> T:
        try:
            return call()
        except BaseException:
            self._cached, self._answer, self._unchecked = None, None, []
            raise

    def _next(self, answer: _Answer) -> int:
        steps, method = self._steps, Method.of(answer.sampling, self.vocabulary)
        if self._answer is not answer:
            self._fill(answer.ids[:-1], self._decode, method)
            answer.step = copy_of(self._lane, _step(len(answer.ids) - 1, answer.ids[-1:]))
            answer.ahead = deque()
            if method.is_random:
                answer.settings = [copy_of(self._lane, settings_of(answer.sampling, self.vocabulary))]
            self._answer = answer
        while len(answer.ahead) < min(self._steps_ahead, answer.end - len(answer.ids)):
            assert answer.step is not None
            logits = steps.run(self._decode, answer.step, [])
            assert logits is not None
            answer.ahead.append(
                submit(self._lane, self._sampler(method), [logits, answer.step, *answer.settings])
            )
            answer.step = Resident(answer.ahead[-1], _STEP)
        self._check()
        if (token := int(answer.ahead.popleft().read(_STEP)[1])) == NO_TOKEN:
            raise LiteclError(f"the model's logits are NaN after {len(answer.ids):,} tokens")
        answer.ids.append(token)
        return token

    def _fill(self, ids: Sequence[int], *later: Signature | Method) -> None:
        """Makes the cache hold these tokens. Those that it starts with already are not computed again.

        What is needed `later` is built beside what this needs.
        """
        steps = self._steps
        if answer := self._answer:
            self._answer, self._cached = None, answer.ids[:-1]
            for sampler in answer.ahead:
                sampler.settle()
                self._cached = None if sampler.error else self._cached
        cached, self._cached = self._cached, None
        done = next(
            (n for n, (x, y) in enumerate(zip(cached or (), ids, strict=False)) if x != y),
            min(len(cached or ()), len(ids)),
        )
        if cached is None or (done < len(cached) and not self._outline.is_positional):
            steps.clear()
            done = 0
        chunks = list(_chunks(self._outline, done, len(ids)))
        self._prepare([*(x for x, _ in chunks), *later])
        for signature, start in chunks:
            chunk = ids[start : start + signature.length]
            padding = [0] * (signature.length - len(chunk))
            steps.run(signature, _step(start, [*chunk, *padding]), self._unchecked)
        self._cached = list(ids)

    def _prepare(self, wanted: Sequence[Signature | Method]) -> None:
        """Builds plans side by side, so that Python plans one while the driver compiles another."""
        steps, new = self._steps, [x for x in dict.fromkeys(wanted) if x not in self._prepared]
        builds: list[Background[object]] = []
        for x in new:
            if isinstance(x, Signature):
                steps.graph(x)  # here, so that they are planned in this order
            builds.append(
                Background(partial(self._sampler, x) if isinstance(x, Method) else partial(steps.plan, x))
            )
            if self._delegate.engine.options.tuning == "full":  # its timings need the device to themselves
                builds[-1].wait()
        try:
            self._save_graphs()
        finally:
            for build in builds:
                build.wait()
        for build in builds:
            build.result()
        self._prepared.update(new)

    def _save_graphs(self) -> None:
        if graphs := self._graphs:
            graphs.save()

    def _check(self) -> None:
        for submission in self._unchecked:
            submission.wait()
        self._unchecked.clear()

    def _sampler(self, method: Method) -> PlanWork:
        if method not in self._samplers:
            self._samplers[method] = self._works.of(
                sampler_graph(method, self.vocabulary, self._outline.logits_type), (), None
            )
        return self._samplers[method].latest()


def _step(position: int, ids: Sequence[int]) -> Array:
    return np.array([position, *ids], np.int32)


def _chunks(outline: Outline, done: int, end: int) -> Iterator[tuple[Signature, int]]:
    """Yields the signature and the first position of each step that fills the cache from `done` to `end`."""
    decode, *prefills = outline.signatures
    if end - done <= min([_MOST_DECODED, *(x.length // 2 for x in prefills)]):
        prefills = []
    while done < end:
        signature = _prefill_for(end - done, prefills, outline.is_positional) or decode
        start = min(done, outline.keys - signature.length)  # a last chunk goes back, so that it fits
        yield signature, start
        done = start + signature.length


def _prefill_for(count: int, prefills: Sequence[Signature], may_pad: bool) -> Signature | None:
    """Returns the shortest signature that takes all the tokens, or else the longest that they fill."""
    whole = next((x for x in prefills if may_pad and 2 < count <= x.length), None)
    return whole or next((x for x in reversed(prefills) if x.length <= count), None)
