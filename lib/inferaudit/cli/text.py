"""Wording helpers that need no terminal library."""


def printable(text: str) -> str:
    """Names come from users' files: show control characters instead of letting the terminal obey them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
