"""The n-gram drafter: vLLM's prompt lookup, which copies what followed an earlier occurrence of the last tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

NO_DRAFT = -1
"""Fills the slots for which the lookup has no token."""


@dataclass(frozen=True)
class PromptLookup:
    shortest: int
    longest: int

    def chains(self, tokens: Sequence[int], positions: Sequence[int], k: int) -> list[list[int]]:
        text = "".join(map(chr, tokens))  # one character for each token, so that `str.find` does the search
        continuations = (self._continuation(text[: position + 1])[:k] for position in positions)
        return [[*map(ord, chain), *[NO_DRAFT] * (k - len(chain))] for chain in continuations]

    def _continuation(self, context: str) -> str:
        """The longest match wins, and of equally long ones the earliest."""
        for length in range(min(self.longest, len(context) - 1), self.shortest - 1, -1):
            if (start := context.find(context[-length:], 0, -1)) >= 0:
                return context[start + length :]
        return ""
