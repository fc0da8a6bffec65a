"""Draft chains. A drafter follows a document by chunks, and branches off its cache at each evaluated position."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from transformers import DynamicCache

from inferaudit.replay.models import LoadedModel, greedy_picks, inputs_of

# These know a token's place only from its position id and the mask, so several chains can share one pass.
SHARED_PASS_ARCHITECTURES = ("gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3")

Extend = Callable[[torch.Tensor], torch.Tensor]
"""Appends one token to each chain, and returns the logits after it, one row for each chain."""


@dataclass(frozen=True)
class Branches:
    """Chains that start at `positions` and grow together. Valid until the drafter yields the next ones."""

    positions: list[int]
    logits: torch.Tensor  # after the corpus token at each position
    grow: Callable[[], AbstractContextManager[Extend]]  # leaves the cache as it found it


class Drafter(ABC):
    """Rewinds no cache, so sliding-window and linear-attention layers work too."""

    def __init__(self, model: LoadedModel, k: int) -> None:
        self.model, self.k, self.name = model, k, model.name
        self.cache: Any = None

    def follow(self, tokens: torch.Tensor, previous: Any, start: int, positions: list[int]) -> list[list[int]]:
        """Take in the chunk at `start`, and return a greedy chain for each position."""
        chains: list[list[int]] = []
        for branches in self.branches(tokens, previous, start, positions):
            slots = [greedy_picks(branches.logits, self.name)]
            with branches.grow() as extend:
                for _ in range(1, self.k):
                    slots.append(greedy_picks(extend(slots[-1]), self.name))
            chains += torch.stack(slots, dim=1).tolist()
        return chains

    def branches(self, tokens: torch.Tensor, previous: Any, start: int, positions: list[int]) -> Iterator[Branches]:
        """Take in the chunk at `start`, stopping at each position. `previous[i]` is h[start + i - 1]."""
        done = 0
        for index, end in enumerate(sorted({*(position - start + 1 for position in positions), len(tokens)})):
            hidden = None if previous is None else previous[done:end]
            logits, hidden, self.cache = self.step(tokens[done:end], hidden, start + done, self.cache)
            if index < len(positions):
                yield Branches([positions[index]], logits, partial(self._grow, hidden, start + end))
            done = end

    @contextmanager
    def _grow(self, hidden: Any, position: int) -> Iterator[Extend]:
        branch = _fork(self.cache)

        def extend(token: torch.Tensor) -> torch.Tensor:
            nonlocal hidden, position, branch
            logits, hidden, branch = self.step(token, hidden, position, branch)
            position += 1
            return logits

        yield extend

    @abstractmethod
    def step(self, tokens: torch.Tensor, hidden: Any, start: int, cache: Any) -> tuple[torch.Tensor, Any, Any]:
        """The logits after the last token, the hidden state that goes with them, and the extended cache."""


class ModelDrafter(Drafter):
    def step(self, tokens: torch.Tensor, hidden: Any, start: int, cache: Any) -> tuple[torch.Tensor, Any, Any]:
        output = self.model.network(tokens[None], cache=cache, use_cache=True, logits_to_keep=1)
        return output.logits[0, -1:], None, output.cache


class SharedPassDrafter(ModelDrafter):
    """K passes a chunk instead of K a position."""

    def branches(self, tokens: torch.Tensor, previous: Any, start: int, positions: list[int]) -> Iterator[Branches]:
        if not positions:
            yield from super().branches(tokens, previous, start, positions)
            return
        kept = torch.tensor(positions, device=tokens.device) - start
        output = self.model.network(tokens[None], cache=self.cache, use_cache=True, logits_to_keep=kept)
        self.cache = output.cache
        yield Branches(positions, output.logits[0], partial(grow_in_shared_passes, self.model, self.cache, positions))


class MtpDrafter(Drafter):
    """The first MTP layer, reused for every slot. Like the trunk's, its state is passed on before its last norm."""

    def __init__(self, model: LoadedModel, head: Any, k: int) -> None:
        super().__init__(model, k)
        self.head, self.name = head, f"The MTP head of {model.name}"
        # Not transformers' MtpCache, whose history starts at position 1.
        self.cache = DynamicCache(config=head.config)
        self.last_norm = getattr(head, "shared_post_norm", None) or head.layers[0].post_norm

    def step(self, tokens: torch.Tensor, hidden: Any, start: int, cache: Any) -> tuple[torch.Tensor, Any, Any]:
        positions = torch.arange(start, start + len(tokens), device=tokens.device)
        with inputs_of(self.last_norm) as states:
            output = self.head.forward_layer(0, hidden[None], positions[None], cache, input_ids=tokens[None])
        state = states[-1] if states else output
        return self.head._project_to_logits(output[0, -1:]), state[0, -1:], cache


def shares_passes(model: LoadedModel) -> bool:
    return model.config.model_type in SHARED_PASS_ARCHITECTURES and not getattr(model.config, "sliding_window", None)


@contextmanager
def grow_in_shared_passes(model: LoadedModel, cache: Any, positions: list[int]) -> Iterator[Extend]:
    """Each pass extends every chain. A mask hides the other chains, and the corpus after the chain's position."""
    network, device = model.network, model.network.device
    roots = torch.tensor(positions, device=device)
    unseen = torch.arange(cache.get_seq_length(), device=device) > roots[:, None]
    other_chains = ~torch.eye(len(positions), dtype=torch.bool, device=device)
    passes = 0

    def extend(tokens: torch.Tensor) -> torch.Tensor:
        nonlocal unseen, passes
        unseen, passes = torch.cat([unseen, other_chains], dim=1), passes + 1
        mask = torch.zeros_like(unseen, dtype=network.dtype).masked_fill(unseen, torch.finfo(network.dtype).min)
        output = network(
            tokens[None],
            cache=cache,
            use_cache=True,
            attention_mask=mask[None, None],
            position_ids=roots[None] + passes,
        )
        return output.logits[0]

    yield extend
    if passes:
        cache.crop(-len(positions) * passes)


def _fork(cache: Any) -> Any:
    """Keys and values are replaced, never written to, so a branch shares them. Recurrent states are copied."""
    shared = [getattr(layer, name, None) for layer in cache.layers for name in ("keys", "values")]
    return copy.deepcopy(cache, {id(tensor): tensor for tensor in shared if tensor is not None})
