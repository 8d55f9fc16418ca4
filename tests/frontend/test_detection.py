"""Checks the order, the ties and the limits of the detection operators."""

import numpy as np
import pytest

from cases.detection import postprocess, suppression
from support.builder import Model
from support.oracle import TARGETS, Delegated, check, reference_of, run


def _changed(values, **changes):
    names = ("boxes", "scores", "limit", "least", "sigma")
    return [np.float32(changes.get(name, x)) for name, x in zip(names, values, strict=True)]


@pytest.mark.parametrize("target", TARGETS)
def test_suppression_follows_the_reference_through_ties_and_odd_boxes(target):
    model = Model()
    suppression(model, "NON_MAX_SUPPRESSION_V5", 600, 50)
    boxes, scores = model.values[:2]
    flat, unknown = boxes.copy(), boxes.copy()
    flat[np.argsort(scores)[-9], 2:] = flat[np.argsort(scores)[-9], :2]
    unknown[np.argsort(scores)[-9], 0] = np.nan
    grid = np.float32([(y, x, y + 1, x + 3) for y in range(20) for x in range(30)])  # overlaps of a half
    changes = [
        *({"scores": np.floor(scores * levels) / levels} for levels in (3, 200)),
        {"scores": np.where(scores > 0.9, np.nan, scores)},
        *({"boxes": x} for x in (flat, unknown)),
        {"boxes": grid, "limit": 0.5},
        *({"limit": x} for x in (0, 0.02, 1, 1.5)),
        *({"least": x} for x in (-np.inf, np.sort(scores)[-5], 2)),
        {"sigma": 0.1, "limit": 1},
    ]
    delegated = check(model, then=[_changed(model.values, **x) for x in changes], **TARGETS[target])
    with pytest.raises(RuntimeError, match="sigma is negative"):
        delegated.run(_changed(model.values, sigma=-1))


def test_suppression_to_a_count_that_is_an_input_is_declined_when_the_model_opens():
    model = Model()
    given = model.input((9, 4)), model.input((9,)), model.feed(3), 0.5, 0.0
    model.op("NON_MAX_SUPPRESSION_V4", *given, outputs=[model.tensor((), "int32") for _ in range(2)])
    [refusal] = Delegated(model.build()).declined
    assert "depends on data" in refusal.reason


def test_suppression_of_no_boxes_and_to_no_picks():
    model = Model()
    for count, picks in [(0, 3), (3, 0), (1, 1)]:
        suppression(model, "NON_MAX_SUPPRESSION_V5", count, picks, least=-1)
    check(model)


@pytest.mark.parametrize("target", TARGETS)
def test_the_places_that_the_reference_leaves_unwritten_hold_zeros(target):
    model = Model()
    postprocess(model, 300, 2, 16, max_detections=400, max_classes_per_detection=3, nms_iou_threshold=0.2)
    delegated, reference = Delegated(model.build(), fallback="error", **TARGETS[target]), model.build()
    boxes, scores = model.values
    spoiled = [np.where(boxes > 1.5, np.nan, boxes), np.where(scores[..., :1] > 0.7, np.nan, scores)]
    for values in ([boxes, scores], spoiled, [boxes, scores * 0]):
        *wanted, [count] = run(reference_of(reference), values)
        *results, found = delegated.run(values)
        assert found == count and bool(count) == values[1].any()
        written = (np.arange(1200) < 3 * count) & (np.arange(1200) % 3 < 2)
        for result, expected in zip(results, wanted, strict=True):
            np.testing.assert_allclose(result[:, written], expected[:, written], atol=1e-6)
            assert not result[:, ~written].any()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"max_detections": 1025}, "more than 1,024 boxes"),
        ({"max_detections": -1}, "max_detections is out of range"),
        ({"nms_iou_threshold": 0.0}, "not between 0 and 1"),
        ({"y_scale": "ten"}, "y_scale cannot be read"),
    ],
)
def test_options_past_the_limits_are_declined(options, reason):
    postprocess(model := Model(), 1100, 1, **options)
    [refusal] = Delegated(model.build()).declined
    assert reason in refusal.reason
