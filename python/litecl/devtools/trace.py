"""Writes timelines in Chrome's trace format, which Perfetto opens."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from litecl.devtools.timeline import Timeline

Event = dict[str, object]


def write_trace(timelines: Sequence[Timeline], path: Path) -> None:
    """Writes each partition as a process. They follow each other without the host's time between them."""
    events: list[Event] = []
    origin = 0.0
    for number, timeline in enumerate(timelines, 1):
        events += [{"pid": number, **event} for event in _events(timeline, f"Partition {number}", origin)]
        origin += timeline.seconds
    path.write_text(json.dumps({"traceEvents": events, "displayTimeUnit": "ns"}, separators=(",", ":")))


def _events(timeline: Timeline, title: str, origin: float) -> Iterator[Event]:
    def span(lane: int, kind: str, name: str, start: float, end: float) -> Event:
        first, last = (round((origin + time) * 1e9) for time in (start, end))  # so that neighbours just touch
        return {
            "ph": "X",
            "tid": lane,
            "cat": kind,
            "name": name,
            "ts": first / 1e3,
            "dur": (last - first) / 1e3,
        }

    names = [part.steps[-1].tensor or part.steps[-1].kernel for part in timeline.parts]
    busy_until: list[float] = []  # layers side by side each get a lane
    for name, part in zip(names, timeline.parts, strict=True):
        lane = next((n for n, end in enumerate(busy_until) if end <= part.start + 1e-12), len(busy_until))
        busy_until[lane : lane + 1] = [part.end]
        steps = [
            {"tensor": x.tensor, "kernel": x.kernel, "shape": x.shape, "tiles": x.tiles} for x in part.steps
        ]
        yield span(1 + lane, "layer", name, part.start, part.end) | {"args": {"steps": steps}}

    lanes = {1 + lane: "Layers" for lane in range(len(busy_until))}
    for task in timeline.tasks:
        lane = 1 + len(busy_until) + task.group
        lanes[lane] = f"Work group {task.group}"
        yield span(lane, "waiting", "waiting", task.taken, task.ready)
        yield span(lane, "working", names[task.part][-80:], task.ready, task.done)

    yield {"ph": "M", "name": "process_name", "args": {"name": f"{title} ({timeline.method})"}}
    for lane, name in sorted(lanes.items()):
        yield {"ph": "M", "tid": lane, "name": "thread_name", "args": {"name": name}}
