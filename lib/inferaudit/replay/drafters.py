"""Draft chains. A drafter follows a document by chunks, and branches off its cache at each evaluated position."""

import copy
from abc import ABC, abstractmethod
from typing import Any

import torch
from transformers import DynamicCache

from inferaudit.replay.models import Model, greedy_picks, inputs_of

# These know a token's place only from its position id and the mask, so several chains can share one pass.
SHARED_PASS_ARCHITECTURES = ("gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3")


class Drafter(ABC):
    """Rewinds no cache, so sliding-window and linear-attention layers work too."""

    def __init__(self, model: Model, k: int) -> None:
        self.model, self.k = model, k
        self.cache: Any = None

    def follow(self, tokens: torch.Tensor, previous: Any, start: int, positions: list[int]) -> list[list[int]]:
        """Takes in the chunk at `start`, and gives a chain for each position. `previous[i]` is h[start + i - 1]."""
        chains, done = list[list[int]](), 0
        for end in sorted({*(position - start + 1 for position in positions), len(tokens)}):
            hidden = None if previous is None else previous[done:end]
            token, hidden, self.cache = self.step(tokens[done:end], hidden, start + done, self.cache)
            if len(chains) < len(positions):
                chain, branch = [token], _fork(self.cache)
                for position in range(start + end, start + end + self.k - 1):
                    token, hidden, branch = self.step(token, hidden, position, branch)
                    chain.append(token)
                chains.append(torch.cat(chain).tolist())
            done = end
        return chains

    @abstractmethod
    def step(self, tokens: torch.Tensor, hidden: Any, start: int, cache: Any) -> tuple[torch.Tensor, Any, Any]:
        """The pick after the last token, the hidden state that goes with it, and the extended cache."""


class ModelDrafter(Drafter):
    def step(self, tokens: torch.Tensor, hidden: Any, start: int, cache: Any) -> tuple[torch.Tensor, Any, Any]:
        output = self.model.network(tokens[None], cache=cache, use_cache=True, logits_to_keep=1)
        return greedy_picks(output.logits[0, -1:], self.model.name), None, output.cache


class SharedPassDrafter(ModelDrafter):
    """K passes a chunk instead of K a position: each pass extends every chain, and a mask keeps them apart."""

    def follow(self, tokens: torch.Tensor, previous: Any, start: int, positions: list[int]) -> list[list[int]]:
        if not positions:
            return super().follow(tokens, previous, start, positions)
        network, device = self.model.network, tokens.device
        roots = torch.tensor(positions, device=device)
        output = network(tokens[None], cache=self.cache, use_cache=True, logits_to_keep=roots - start)
        self.cache = output.cache
        slots = [greedy_picks(output.logits[0], self.model.name)]
        unseen = torch.arange(start + len(tokens), device=device) > roots[:, None]
        other_chains = ~torch.eye(len(positions), dtype=torch.bool, device=device)
        for slot in range(1, self.k):
            unseen = torch.cat([unseen, other_chains], dim=1)
            mask = torch.zeros_like(unseen, dtype=network.dtype).masked_fill(unseen, torch.finfo(network.dtype).min)
            output = network(
                slots[-1][None],
                cache=self.cache,
                use_cache=True,
                attention_mask=mask[None, None],
                position_ids=roots[None] + slot,
            )
            slots.append(greedy_picks(output.logits[0], self.model.name))
        self.cache.crop(-len(positions) * (self.k - 1))
        chains: list[list[int]] = torch.stack(slots, dim=1).tolist()
        return chains


class MtpDrafter(Drafter):
    """The first MTP layer, reused for every slot. Like the trunk's, its state is passed on before its last norm."""

    def __init__(self, model: Model, head: Any, k: int) -> None:
        super().__init__(model, k)
        self.head = head
        # Not transformers' MtpCache, whose history starts at position 1.
        self.cache = DynamicCache(config=head.config)
        self.last_norm = getattr(head, "shared_post_norm", None) or head.layers[0].post_norm

    def step(self, tokens: torch.Tensor, hidden: Any, start: int, cache: Any) -> tuple[torch.Tensor, Any, Any]:
        positions = torch.arange(start, start + len(tokens), device=tokens.device)
        with inputs_of(self.last_norm) as states:
            output = self.head.forward_layer(0, hidden[None], positions[None], cache, input_ids=tokens[None])
        logits = self.head._project_to_logits(output[0, -1:])
        state = states[-1] if states else output
        return greedy_picks(logits, f"The MTP head of {self.model.name}"), state[0, -1:], cache


def model_drafter(model: Model, k: int) -> Drafter:
    windowed = getattr(model.config, "sliding_window", None)
    shares = model.config.model_type in SHARED_PASS_ARCHITECTURES and not windowed
    return (SharedPassDrafter if shares else ModelDrafter)(model, k)


def _fork(cache: Any) -> Any:
    """Keys and values are replaced, never written to, so a branch shares them. Recurrent states are copied."""
    shared = [getattr(layer, name, None) for layer in cache.layers for name in ("keys", "values")]
    return copy.deepcopy(cache, {id(tensor): tensor for tensor in shared if tensor is not None})
