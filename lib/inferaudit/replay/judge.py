"""What one forced pass found, its dump rows, and the gate that compares two passes."""

from __future__ import annotations

import json
from collections.abc import Container
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import TYPE_CHECKING

from inferaudit.replay.report import Gate
from inferaudit.replay.settings import Settings

if TYPE_CHECKING:
    from inferaudit.replay.engine import Chunk, Replayer
    from inferaudit.replay.verify import Verification

GATE_TOKENS = 2048
GATE_CHUNK = 64
_OTHER_GATE_CHUNK = 48  # for a run at GATE_CHUNK itself, which would be compared with its own copy


@dataclass
class Track:
    greedy: list[int] = field(default_factory=lambda: [0])
    """`greedy[i]` is the model's pick for position i. The first entry is a filler."""
    drafts: dict[int, list[int]] = field(default_factory=dict)
    verdicts: dict[int, Verification] = field(default_factory=dict)

    def add(self, chunk: Chunk) -> None:
        self.greedy += chunk.greedy
        self.drafts.update(chunk.drafts)
        self.verdicts.update(chunk.verdicts)

    def dump(self, stride: int) -> bytes:
        lines, previous = [], 0
        for pos, drafts in sorted(self.drafts.items()):
            targets = self.greedy[pos + 1 : pos + 1 + len(drafts)]
            hits = json.dumps([draft == target for draft, target in zip(drafts, targets, strict=True)])
            row = f'"pos":{pos},"drafts":{drafts},"targets":{targets},"hits":{hits}'
            if verdict := self.verdicts.get(pos):
                row += f',"accepted":{verdict.accepted}'
                row += f',"accept_probs":{verdict.accept_probs}' if verdict.accept_probs else ""
            if skipped := (pos - previous) // stride - 1:
                row += f',"skipped":{skipped}'
            lines.append(f"{{{row}}}\n")
            previous = pos
        return "".join(lines).encode()


def run_gate(
    engine: Replayer, tokens: list[int], track: Track, settings: Settings, drafts: bool, scored: Container[int] | None
) -> Gate:
    """Replays the start at another chunk size. Rounding may move a draft; only an offset bug moves the rest."""
    count = min(GATE_TOKENS, len(tokens))
    size = _OTHER_GATE_CHUNK if settings.chunk == GATE_CHUNK else GATE_CHUNK
    again = Track()
    for chunk in engine.replay(
        tokens[:count], k=settings.k, stride=settings.stride, chunk=size, drafts=drafts, hiddens=False, scored=scored
    ):
        again.add(chunk)
    picks = zip_longest(track.greedy[1 : count - 1], again.greedy[1 : count - 1])
    moved = [pos for pos, (first, second) in enumerate(picks, 1) if first != second]
    unpaired = {pos for pos in track.drafts if pos + settings.k <= count} ^ again.drafts.keys()
    gate = Gate(passed=not moved and not unpaired, tokens=count, chunk=size)
    if moved:
        gate.failure = f"bg differs at {len(moved)} of {count - 2} positions, first at {moved[0]}"
    elif unpaired:
        gate.failure = f"the evaluated positions differ, first at {min(unpaired)}"
    elif again.drafts:
        slots = [a != b for pos, chain in again.drafts.items() for a, b in zip(chain, track.drafts[pos], strict=True)]
        gate.slots_diff, gate.slots_all = sum(slots), len(slots)
    return gate
