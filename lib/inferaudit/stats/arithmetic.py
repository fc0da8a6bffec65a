"""Whole-number arithmetic that Python has no operator for."""


def ceil_div(amount: int, size: int) -> int:
    """How many parts of this size the amount needs."""
    return -(-amount // size)
