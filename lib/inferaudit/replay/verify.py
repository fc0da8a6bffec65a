"""Verification as a server does it: the model reads the drafts themselves, and accepts them up to the first miss."""

from dataclasses import dataclass

import numpy as np
import torch

from inferaudit.replay.drafters import Branches
from inferaudit.replay.models import greedy_picks

_COLDEST = 1e-5  # below this, dividing the logits may overflow


@dataclass(frozen=True)
class Verification:
    accepted: int
    accept_probs: list[float] | None = None
    """Above temperature 0: the chance that each draft is accepted, given that the earlier ones were."""


@dataclass(frozen=True)
class Verifier:
    model_name: str
    k: int
    temperature: float
    seed: int

    def verify_chains(self, target: Branches, chains: dict[int, list[int]]) -> dict[int, Verification]:
        """Verify drafts that were not sampled. A draft is accepted with the probability that the model gives it."""
        drafts = torch.tensor([chains[pos] for pos in target.positions], device=target.logits.device)
        # An empty slot, or a padding id of a draft model, is no token of the model.
        known = (drafts >= 0) & (drafts < target.logits.shape[1])
        drafts = drafts * known
        chances, logits = torch.zeros(drafts.shape, device=drafts.device), target.logits
        with target.grow() as extend:
            for slot in range(self.k):
                if slot:
                    logits = extend(drafts[:, slot - 1])
                if self.temperature:
                    chance = self._distribution(logits, self.model_name).gather(1, drafts[:, slot, None])[:, 0]
                else:
                    chance = greedy_picks(logits, self.model_name) == drafts[:, slot]
                chances[:, slot] = chance * known[:, slot]
                if not (chances[:, : slot + 1] > 0).all(1).any():
                    break
        # After a certain miss no draft is reached, whichever chains shared the pass.
        return self._verdicts(target.positions, chances * (chances > 0).cumprod(1))

    def verify_sampled(self, target: Branches, drafter: Branches, drafter_name: str) -> dict[int, Verification]:
        """Rejection sampling accepts a draft from q with probability sum(min(p, q)), where p is the model's.

        An accepted draft is distributed as min(p, q), so each chain continues with a token drawn from that.
        """
        _, for_drawing = self._uniforms(target.positions)
        draws = torch.tensor(for_drawing, dtype=torch.float32, device=target.logits.device)
        chances, ours, theirs = [], target.logits, drafter.logits
        shared = min(ours.shape[1], theirs.shape[1])  # models of one family pad their vocabularies differently
        with target.grow() as extend_target, drafter.grow() as extend_drafter:
            for slot in range(self.k):
                p, q = self._distribution(ours, self.model_name), self._distribution(theirs, drafter_name)
                overlap = torch.minimum(p[:, :shared], q[:, :shared]).cumsum(1)
                chances.append(overlap[:, -1].clamp(max=1))
                if slot + 1 < self.k:
                    tokens = torch.searchsorted(overlap, draws[:, slot, None] * overlap[:, -1:])[:, 0]
                    ours, theirs = extend_target(tokens), extend_drafter(tokens)
        return self._verdicts(target.positions, torch.stack(chances, dim=1))

    def _distribution(self, logits: torch.Tensor, name: str) -> torch.Tensor:
        greedy_picks(logits, name)  # refuses logits that are not finite
        return (logits.float() / max(self.temperature, _COLDEST)).softmax(-1)

    def _uniforms(self, positions: list[int]) -> np.ndarray:
        """Two tables of positions by slots. Seeded by position, so that the chunk size does not change them."""
        return np.stack([np.random.default_rng([self.seed, pos]).random((2, self.k)) for pos in positions], axis=1)

    def _verdicts(self, positions: list[int], chances: torch.Tensor) -> dict[int, Verification]:
        verdicts, (for_accepting, _) = {}, self._uniforms(positions)
        for pos, row, draws in zip(positions, chances.tolist(), for_accepting, strict=True):
            rounded = [float(f"{chance:.5g}") for chance in row]
            verdicts[pos] = Verification(int((draws < rounded).cumprod().sum()), rounded if self.temperature else None)
        return verdicts
