"""Rounds integers."""


def next_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()
