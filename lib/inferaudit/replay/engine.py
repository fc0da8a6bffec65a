"""The teacher-forced pass: a corpus goes through the model in chunks, over one KV cache, with the drafter in step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from inferaudit.errors import InputError, RunFailed
from inferaudit.replay.drafters import Drafter, MtpDrafter, model_drafter
from inferaudit.replay.models import (
    Model,
    check_vocabularies,
    choose_device,
    greedy_picks,
    inputs_of,
    load_model,
    load_mtp_head,
)


@dataclass(frozen=True)
class Chunk:
    greedy: list[int]  # the model's pick after each token of the chunk
    drafts: dict[int, list[int]]  # by evaluated position
    hiddens: bytes  # before the final norm, as little-endian bf16; empty unless asked for


class Engine:
    def __init__(self, model: Model, draft: Model | None = None, mtp_head: Any = None) -> None:
        self._model, self._draft, self._mtp_head = model, draft, mtp_head
        self.context_length = min(model.context_length, (draft or model).context_length)
        self.hidden_size: int = model.config.hidden_size
        self.drafter_name = draft.name if draft else None if mtp_head is None else "MTP head"

    def tokenize(self, text: str) -> list[int]:
        """Tokenize, adding the special tokens that the model expects, such as a leading BOS."""
        return list(self._model.tokenizer(text, verbose=False)["input_ids"])

    def replay(
        self, tokens: Sequence[int], *, k: int, stride: int, chunk: int, drafts: bool, hiddens: bool
    ) -> Iterator[Chunk]:
        if len(tokens) > self.context_length:
            raise InputError(f"{len(tokens):,} tokens exceed the context of {self.context_length:,}. Use --max-tokens.")
        try:
            yield from self._chunks(tokens, k, stride, chunk, self._drafter(k) if drafts else None, hiddens)
        except torch.OutOfMemoryError as error:
            raise RunFailed("The device ran out of memory. Lower --chunk or --max-tokens.") from error

    def _drafter(self, k: int) -> Drafter:
        if self._draft:
            return model_drafter(self._draft, k)
        if self._mtp_head is None:
            self._mtp_head = load_mtp_head(self._model)
        return MtpDrafter(self._model, self._mtp_head, k)

    def _chunks(
        self, tokens: Sequence[int], k: int, stride: int, chunk: int, drafter: Drafter | None, hiddens: bool
    ) -> Iterator[Chunk]:
        model, network = self._model, self._model.network
        feeds_head = isinstance(drafter, MtpDrafter)
        norm = model.final_norm() if hiddens or feeds_head else None
        last_state = torch.zeros((1, self.hidden_size), dtype=network.dtype, device=network.device)
        cache = None
        for start in range(0, len(tokens), chunk):
            with torch.inference_mode():
                ids = torch.tensor(tokens[start : start + chunk], device=network.device)
                with inputs_of(norm) as seen:
                    output = network(ids[None], cache=cache, use_cache=True)
                cache, greedy = output.cache, greedy_picks(output.logits[0], model.name).tolist()
                del output  # the drafter's logits take the place of these
                states = seen[-1].reshape(len(ids), self.hidden_size) if seen else last_state[:0]
                previous = None
                if feeds_head:
                    previous, last_state = torch.cat([last_state, states[:-1]]), states[-1:]
                chains = {}
                if drafter:
                    evaluated = range(max(start, 1), min(start + chunk, len(tokens) - k + 1))
                    positions = [position for position in evaluated if position % stride == 0]
                    chains = dict(zip(positions, drafter.follow(ids, previous, start, positions), strict=True))
            yield Chunk(greedy, chains, _bf16(states) if hiddens else b"")


def load(model: str, draft: str | None, *, dtype: str | None, device: str | None, need_drafter: bool) -> Engine:
    """The drafter is `draft` if given, else the model's own MTP head. By default, checkpoints keep their dtype."""
    place = choose_device(device)
    trunk = load_model(model, dtype, place)
    if draft is None:
        return Engine(trunk, mtp_head=load_mtp_head(trunk) if need_drafter else None)
    drafter = trunk if draft == model else load_model(draft, dtype, place)
    check_vocabularies(trunk, drafter)
    return Engine(trunk, drafter)


def _bf16(states: torch.Tensor) -> bytes:
    return bytes(states.to(torch.bfloat16).view(torch.int16).cpu().numpy().astype("<i2").tobytes())
