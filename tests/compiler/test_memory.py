"""Tests the memory planners."""

import dataclasses
import itertools
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from litecl.compiler.memory import objects, offsets, planner
from litecl.compiler.memory.lifetimes import align, lower_bound
from litecl.errors import OutOfMemory
from litecl.plan import OUTPUT_BUFFER, Image, Lifetime, Region
from litecl.runtime.allocation import Memory
from litecl.target.profiles import PROFILES
from support import zoo
from support.builder import Model
from support.devices import emulating, plans_of
from support.graphs import one_node
from support.layers import add, conv
from support.oracle import check

lifetimes = st.lists(
    st.builds(
        lambda size, first, length: Lifetime(size, first, first + length),
        st.integers(1, 5000) | st.sampled_from([640, 1280]),
        st.integers(0, 10),
        st.integers(0, 5),
    ),
    max_size=25,
)
quick = settings(derandomize=True, database=None, deadline=None, max_examples=120)
UNLIMITED = 1 << 40


@quick
@given(lifetimes, st.sampled_from([1, 64, 512]), st.sampled_from([5000, 12000, UNLIMITED]))
def test_no_planner_overlaps_two_live_tensors(tensors, alignment, limit):
    for strategy in planner.strategies(alignment, limit).values():
        assignment = strategy(tensors)
        placed = list(zip(tensors, assignment.places, strict=True))
        assert lower_bound(tensors) <= assignment.total <= sum(align(x.size, alignment) for x in tensors)
        assert all(size <= limit for size in assignment.sizes)
        for tensor, (number, at) in placed:
            assert at % alignment == 0 and 0 <= at <= assignment.sizes[number] - tensor.size
        for (a, (a_in, a_at)), (b, (b_in, b_at)) in itertools.combinations(placed, 2):
            if a.first <= b.last and b.first <= a.last and a_in == b_in:
                assert a_at + a.size <= b_at or b_at + b.size <= a_at


@quick
@given(lifetimes)
def test_the_smallest_plan_wins(tensors):
    strategies = planner.strategies(64, UNLIMITED)
    assert planner.smallest(tensors, strategies).total == min(s(tensors).total for s in strategies.values())


def test_small_tensors_share_the_place_of_a_dead_large_one():
    tensors = [Lifetime(256, 0, 0), Lifetime(192, 0, 1), Lifetime(128, 1, 1), Lifetime(128, 1, 1)]
    assert [at for _, at in offsets.greedy_by_size(tensors, 64, UNLIMITED).places] == [0, 256, 0, 128]


def test_each_strategy_shares_in_its_own_way():
    chain = [Lifetime(size, step, step + 1) for step, size in enumerate([16, 8, 64, 32, 8])]
    assert objects.no_sharing(chain).total == 128
    assert objects.equal_sizes(chain).total == 120
    assert objects.greedy_in_order(chain).sizes == [64, 32]
    tensors = [Lifetime(10, 0, 0), Lifetime(6, 1, 1), Lifetime(7, 1, 1)]
    assert objects.greedy_by_size(tensors).places == [(0, 0), (1, 0), (0, 0)]
    assert objects.greedy_by_breadth(tensors).places == [(0, 0), (1, 0), (0, 0)]
    assert objects.greedy_by_breadth([Lifetime(5, 0, 0), Lifetime(9, 1, 1), Lifetime(6, 0, 0)]).sizes == [
        9,
        5,
    ]


def _residual_blocks():
    model = Model()
    x = conv(model, model.input((1, 16, 16, 1)), (24, 3, 3, 1))
    for _ in range(2):
        x = add(model, x, conv(model, conv(model, x, (24, 1, 1, 24)), (24, 1, 1, 24)))
    conv(model, x, (1, 1, 1, 24))
    return model


def test_an_arena_is_split_where_it_would_pass_the_largest_allocation():
    limit = 2 * 16 * 16 * 24 * 4
    with emulating("nvidia", max_allocation=limit) as options:
        [plan] = check(_residual_blocks(), **options).plans
    assert len(plan.buffers) > 2 and max(plan.buffers) <= limit < plan.arena_bytes


def test_a_tensor_past_the_largest_allocation_is_a_clear_error():
    with (
        emulating("nvidia", max_allocation=10_000) as options,
        pytest.raises(RuntimeError, match="24,576 bytes"),
    ):
        check(_residual_blocks(), fallback="error", **options)


def test_images_on_sub_buffers_are_aligned_in_base_and_pitch():
    limits = dataclasses.replace(PROFILES["adreno-640"].images, pitch_alignment=128, base_alignment=1024)
    with emulating("adreno-640", images=limits) as options:
        [plan] = plans_of(_residual_blocks(), **options)
    backings = [argument.backing for argument in plan.arguments if isinstance(argument, Image)]
    assert any(backing.region.span.offset for backing in backings)
    assert all(
        backing.region.span.offset % (1024 * 16) == 0 and backing.pitch == 128 * 16 for backing in backings
    )


def test_no_buffer_is_used_beside_its_own_sub_buffers():
    model = Model()
    grouped = conv(model, model.input((1, 8, 8, 6)), (6, 1, 1, 3))  # no thread writes a whole texel of it
    conv(model, conv(model, grouped, (8, 3, 3, 6)), (8, 3, 3, 8))
    [plan] = plans_of(model, emulate="adreno-640")
    regions = [
        x.backing.region if isinstance(x, Image) else x
        for x in plan.arguments
        if isinstance(x, Image | Region)
    ]
    assert plan.storages == {"buffer": 3, "texture_2d": 1}
    assert all(region.span for region in regions if region.buffer > OUTPUT_BUFFER)  # the arena's


def test_idle_plans_make_way_when_memory_runs_out():
    model = one_node()
    delegated = check(model, then=[[model.noise((rows, 5))] for rows in (4, 5)], dynamic_shapes="off")
    engine, allocate = delegated.delegate._delegate.engine, Memory.__init__

    def tight(*arguments):
        if engine._idle:
            raise OutOfMemory("full")
        allocate(*arguments)

    assert len(engine._idle) == 2
    with mock.patch.object(Memory, "__init__", tight):
        assert delegated.run([model.noise((6, 5))])[0].shape == (6, 5)
    assert not engine._idle


@pytest.mark.parametrize("profile", ["none", *PROFILES])
def test_mobilenet_v2_fits_its_budget(profile, tmp_path):
    content = zoo.model_path("mobilenet_v2_f32", tmp_path).read_bytes()
    [plan] = plans_of(content, storage="smallest", emulate=profile)
    assert lower_bound(plan.lifetimes) <= plan.arena_bytes <= 5.75 * 2**20
