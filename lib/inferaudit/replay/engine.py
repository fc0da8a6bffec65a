"""The teacher-forced pass: a corpus goes through the model in chunks, over one KV cache, with the drafter in step."""

import timeit
import zlib
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import torch

from inferaudit.errors import InputError, RunFailed
from inferaudit.replay import cost
from inferaudit.replay.chat import Conversation
from inferaudit.replay.drafters import (
    Branches,
    Drafter,
    ModelDrafter,
    MtpDrafter,
    SharedPassDrafter,
    grow_in_shared_passes,
    shares_passes,
)
from inferaudit.replay.models import (
    LoadedModel,
    check_vocabularies,
    choose_device,
    greedy_picks,
    inputs_of,
    load_model,
    load_mtp_head,
    refuse_eagle_head,
    weights_digest,
)
from inferaudit.replay.ngram import PromptLookup
from inferaudit.replay.verify import Verification, Verifier


@dataclass(frozen=True)
class Chunk:
    greedy: list[int]  # the model's pick after each token of the chunk
    drafts: dict[int, list[int]]  # by evaluated position
    hiddens: bytes  # before the final norm, as little-endian bf16; empty unless asked for
    verdicts: dict[int, Verification] = field(default_factory=dict)  # by evaluated position; empty unless asked for


class Replayer:
    def __init__(
        self,
        model: LoadedModel,
        draft: LoadedModel | None = None,
        mtp_head: Any = None,
        lookup: PromptLookup | None = None,
    ) -> None:
        self._model, self._draft, self._mtp_head, self._lookup = model, draft, mtp_head, lookup
        self._draft_cost: float | None = None
        self.context_length = min(model.context_length, (draft or model).context_length)
        self.hidden_size: int = model.config.hidden_size
        self.drafter_name = draft.name if draft else "n-gram" if lookup else None if mtp_head is None else "MTP head"
        self.device = str(model.network.device)
        self.is_16_bit: bool = model.network.dtype.itemsize == 2
        self.has_chat_template = bool(model.tokenizer.chat_template)

    @cached_property
    def weights_sha256(self) -> dict[str, str]:
        """Of the model, and of the drafter if it has weights of its own."""
        drafter = self._draft.network if self._draft else self._mtp_head
        networks = {"model": self._model.network, "drafter": None if self._draft is self._model else drafter}
        return {role: weights_digest(network) for role, network in networks.items() if network is not None}

    def tokenize(self, text: str) -> list[int]:
        """Tokenize, adding the special tokens that the model expects, such as a leading BOS."""
        return list(self._model.tokenizer(text, verbose=False)["input_ids"])

    def tokenize_chat(self, conversation: Conversation) -> tuple[list[int], list[range]]:
        return self._model.tokenize_chat(conversation)

    def replay(
        self,
        tokens: Sequence[int],
        *,
        k: int,
        stride: int,
        chunk: int,
        drafts: bool,
        hiddens: bool,
        scored: Container[int] | None = None,
        verify: bool = False,
        temperature: float = 0,
        greedy_drafts: bool = False,
    ) -> Iterator[Chunk]:
        """Every `stride`th position is evaluated, unless `scored` leaves it out."""
        if len(tokens) > self.context_length:
            raise InputError(f"{len(tokens):,} tokens exceed the context of {self.context_length:,}. Use --max-tokens.")
        positions = [pos for pos in range(stride, len(tokens) - k + 1, stride) if scored is None or pos in scored]
        # The seed comes from the text, so that two documents do not share their random numbers.
        verifier = Verifier(self._model.name, k, temperature, zlib.crc32(repr(list(tokens)).encode()))
        sampled = temperature > 0 and not greedy_drafts and not self._lookup
        try:
            yield from self._chunks(
                tokens, positions if drafts else [], k, chunk, hiddens, verifier if verify else None, sampled
            )
        except torch.OutOfMemoryError as error:
            raise RunFailed("The device ran out of memory. Lower --chunk or --max-tokens.") from error

    def draft_cost(self, tokens: Sequence[int], k: int) -> float:
        """Measure a draft step against a step of the model, once, on the start of the first document."""
        if self._draft_cost is None:
            with torch.inference_mode():
                ids = torch.tensor(tokens[: cost.CONTEXT_TOKENS], device=self._model.network.device)
                model_step = cost.step_timer(ModelDrafter(self._model, k), ids, None)
                self._draft_cost = cost.cost_ratio(self._draft_step_timer(ids, k), model_step)
        return self._draft_cost

    def _draft_step_timer(self, ids: torch.Tensor, k: int) -> cost.Timer:
        if self._lookup:
            look_up = partial(self._lookup.chains, ids.tolist(), [len(ids) - 1], k)
            return lambda: timeit.timeit(look_up, number=1) / k  # one lookup gives all K drafts
        states = torch.zeros((len(ids), self.hidden_size), dtype=self._model.network.dtype, device=ids.device)
        return cost.step_timer(self._drafter(k, may_share=False), ids, states)

    def _drafter(self, k: int, may_share: bool = True) -> Drafter:
        if self._draft:
            return (SharedPassDrafter if may_share and shares_passes(self._draft) else ModelDrafter)(self._draft, k)
        if self._mtp_head is None:
            self._mtp_head = load_mtp_head(self._model)
        return MtpDrafter(self._model, self._mtp_head, k)

    def _chunks(
        self,
        tokens: Sequence[int],
        evaluated: list[int],
        k: int,
        chunk: int,
        hiddens: bool,
        verifier: Verifier | None,
        sampled: bool,
    ) -> Iterator[Chunk]:
        model, network = self._model, self._model.network
        drafter = self._drafter(k) if evaluated and not self._lookup else None
        # Sampled chains grow in step with the model's, so either both share passes or neither does.
        shares = shares_passes(model) and (not sampled or isinstance(drafter, SharedPassDrafter))
        sampler = self._drafter(k, may_share=shares) if drafter and sampled else None
        follower = None if shares else ModelDrafter(model, k)
        feeds_head = isinstance(drafter, MtpDrafter)
        norm = model.final_norm() if hiddens or feeds_head else None
        last_state = torch.zeros((1, self.hidden_size), dtype=network.dtype, device=network.device)
        cache = None
        for start in range(0, len(tokens), chunk):
            positions = [position for position in evaluated if start <= position < start + chunk]
            with torch.inference_mode():
                ids = torch.tensor(tokens[start : start + chunk], device=network.device)
                with inputs_of(norm) as seen:
                    output = network(ids[None], cache=cache, use_cache=True)
                cache, greedy = output.cache, greedy_picks(output.logits[0], model.name).tolist()
                first_logits = output.logits[0, [position - start for position in positions if verifier]]
                del output  # the drafter's logits take the place of these
                states = seen[-1].reshape(len(ids), self.hidden_size) if seen else last_state[:0]
                previous = None
                if feeds_head:
                    previous, last_state = torch.cat([last_state, states[:-1]]), states[-1:]
                drafted = drafter.follow(ids, previous, start, positions) if drafter else []
                if self._lookup and positions:
                    drafted = self._lookup.chains(tokens[: start + chunk], positions, k)
                chains, verdicts = dict(zip(positions, drafted, strict=True)), dict[int, Verification]()
                if verifier and evaluated:
                    targets = _model_branches(model, follower, cache, ids, start, positions, first_logits)
                    if sampler:
                        sampling = sampler.branches(ids, previous, start, positions)
                        for target, drafting in zip(targets, sampling, strict=True):
                            verdicts |= verifier.verify_sampled(target, drafting, sampler.name)
                    else:
                        for target in targets:
                            verdicts |= verifier.verify_chains(target, chains)
            yield Chunk(greedy, chains, _bf16(states) if hiddens else b"", verdicts)


def _model_branches(
    model: LoadedModel,
    follower: Drafter | None,
    cache: Any,
    ids: torch.Tensor,
    start: int,
    positions: list[int],
    first_logits: torch.Tensor,
) -> Iterator[Branches]:
    """Branch the model at each position of a chunk: all at once off `cache`, or one by one off the `follower`'s.

    Slot 0 is judged by `first_logits`, from the main pass, so that it always agrees with `hits`.
    """
    if follower:
        for index, branches in enumerate(follower.branches(ids, None, start, positions)):
            yield replace(branches, logits=first_logits[index, None])
    elif positions:
        yield Branches(positions, first_logits, partial(grow_in_shared_passes, model, cache, positions))


def load(
    model: str,
    draft: str | PromptLookup | None,
    *,
    dtype: str | None,
    device: str | None,
    need_drafter: bool,
) -> Replayer:
    """The drafter is `draft` if given, else the model's own MTP head. By default, checkpoints keep their dtype."""
    place = choose_device(device)
    for name in (model, draft):
        if isinstance(name, str):
            refuse_eagle_head(name)
    trunk = load_model(model, dtype, place)
    if draft is None:
        return Replayer(trunk, mtp_head=load_mtp_head(trunk) if need_drafter else None)
    if isinstance(draft, PromptLookup):
        return Replayer(trunk, lookup=draft)
    drafter = trunk if draft == model else load_model(draft, dtype, place)
    check_vocabularies(trunk, drafter)
    return Replayer(trunk, drafter)


def _bf16(states: torch.Tensor) -> bytes:
    return bytes(states.to(torch.bfloat16).view(torch.int16).cpu().numpy().astype("<i2").tobytes())
