"""Which step streams are the data-parallel ranks of one server."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from inferaudit.runs.streams.step_scan import ScannedStream
from inferaudit.telemetry.step_records import StreamHeader


@dataclass(frozen=True)
class Rank:
    header: StreamHeader
    stream: ScannedStream

    @property
    def path(self) -> str:
        return self.stream.plan.file.path


def file_names(ranks: Iterable[Rank]) -> str:
    return ", ".join(os.path.basename(rank.path) for rank in ranks)


def is_one_server(ranks: Sequence[Rank]) -> bool:
    """Streams without a server id are taken for one server while their ranks differ and their limits agree."""
    settings = {(rank.header.server_id, rank.header.mns, rank.header.mbbt, rank.header.limits) for rank in ranks}
    return len(settings) == 1 and len({rank.header.dp_rank for rank in ranks}) == len(ranks)


def group_by_server(ranks: Sequence[Rank]) -> list[list[Rank]]:
    def simultaneous(rank: Rank, other: Rank) -> bool:
        a, b = rank.stream.scan, other.stream.scan
        if not (a.first and a.last and b.first and b.last):
            return False
        return a.first.submit_ns <= b.last.submit_ns and b.first.submit_ns <= a.last.submit_ns

    servers: list[list[Rank]] = []
    for rank in ranks:
        for server in servers:
            if is_one_server([*server, rank]) and (rank.header.server_id or any(simultaneous(rank, r) for r in server)):
                server.append(rank)
                break
        else:
            servers.append([rank])
    return servers
