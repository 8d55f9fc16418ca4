"""The arena's planner."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from litecl.memory.offsets import Lifetime, align, greedy_by_size

lifetimes = st.lists(
    st.builds(
        lambda size, first, length: Lifetime(size, first, first + length),
        st.integers(1, 5000),
        st.integers(0, 10),
        st.integers(0, 5),
    ),
    max_size=25,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(lifetimes, st.sampled_from([1, 64, 512]))
def test_tensors_that_live_together_are_aligned_and_apart(tensors, alignment):
    placed = list(zip(tensors, greedy_by_size(tensors, alignment), strict=True))
    total = sum(align(tensor.size, alignment) for tensor in tensors)
    assert all(at % alignment == 0 and 0 <= at <= total - tensor.size for tensor, at in placed)
    for (a, a_at), (b, b_at) in itertools.combinations(placed, 2):
        if a.first <= b.last and b.first <= a.last:
            assert a_at + a.size <= b_at or b_at + b.size <= a_at


def test_a_chain_takes_turns_in_two_places():
    assert greedy_by_size([Lifetime(100, step, step + 1) for step in range(6)], 64) == [0, 128] * 3


def test_small_tensors_share_the_place_of_a_dead_large_one():
    tensors = [Lifetime(256, 0, 0), Lifetime(192, 0, 1), Lifetime(128, 1, 1), Lifetime(128, 1, 1)]
    assert greedy_by_size(tensors, 64) == [0, 256, 0, 128]
