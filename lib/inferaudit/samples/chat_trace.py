"""Simulated chats in Mooncake's form: each turn repeats the turns before it, and the load peaks halfway."""

from __future__ import annotations

import json
import math
import random
from itertools import count
from pathlib import Path

_BLOCK_TOKENS, _DURATION_S, _MOST_CHATS_A_SECOND = 64, 900, 14
_SYSTEM_PROMPT = [0]


def write_chat_trace(path: Path) -> None:
    draw, new_ids, requests, start_s = random.Random(0), count(1), [], 0.0
    while (start_s := start_s + draw.expovariate(_MOST_CHATS_A_SECOND)) < _DURATION_S:
        if draw.random() > 0.25 + 0.75 * math.sin(math.pi * start_s / _DURATION_S) ** 4:
            continue
        ids, time_s = _SYSTEM_PROMPT, start_s
        for _ in range(draw.randint(1, 4)):
            ids = [*ids, *(next(new_ids) for _ in range(draw.randint(1, 11)))]
            lengths = {"input_length": _BLOCK_TOKENS * len(ids), "output_length": draw.randint(32, 130)}
            requests.append((time_s, {"timestamp": round(1000 * time_s), **lengths, "hash_ids": ids}))
            time_s += draw.lognormvariate(3.3, 0.7)
    rows = [row for time_s, row in sorted(requests, key=lambda request: request[0]) if time_s < _DURATION_S]
    rows[0]["timestamp"] = 0
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
