"""A log gives the same answer however it was pasted."""

import textwrap

import pytest

from inferaudit import Execution, diagnose_queues

VLLM = [
    f"(APIServer pid=7) INFO 03-14 09:00:{10 * n:02} [loggers.py:259] Engine 000: Avg prompt throughput: {90 + 7 * n}.5"
    f" tokens/s, Avg generation throughput: 610.0 tokens/s, Running: {121 + n} reqs, Waiting: {98 + n} reqs, "
    "GPU KV cache usage: 98.7%, Prefix cache hit rate: 4.0%"
    for n in range(6)
]
SGLANG = [
    f"[2026-03-14 09:00:{n:02} TP0] Decode batch, #running-req: {121 + n}, #token: 90000, token usage: 0.97, "
    f"cuda graph: True, gen throughput (token/s): 812.31, #queue-req: {98 + n}"
    for n in range(6)
]


def answer(path, lines, shard_size=2**25):
    path.write_text("\n".join(lines) + "\n")
    report = diagnose_queues(path, execution=Execution(shard_size=shard_size))
    return [(e.verdict, e.observations, e.peak_running, e.peak_waiting, e.peak_kv_usage) for e in report.engines]


def at_columns(line, width):
    return [line[at : at + width] for at in range(0, len(line), width)]


WRAPS = {
    "by a terminal": at_columns,
    "by a terminal that trims": lambda line, width: [part.rstrip() for part in at_columns(line, width)],
    "at spaces": lambda line, width: textwrap.wrap(line, width, break_on_hyphens=False),
    "with an indent": lambda line, width: textwrap.wrap(line, width, subsequent_indent="    ", break_on_hyphens=False),
}


@pytest.mark.parametrize("wrap", WRAPS)
@pytest.mark.parametrize("lines", [VLLM, SGLANG], ids=["vllm", "sglang"])
def test_wrapped_lines(tmp_path, lines, wrap):
    expected = answer(tmp_path / "clean.log", lines)
    assert expected[0][0] == "kv"
    for width in range(60, len(lines[0]), 7):
        wrapped = [part for line in lines for part in WRAPS[wrap](line, width)]
        assert answer(tmp_path / f"{width}.log", wrapped, 300 if width % 4 == 0 else 2**25) == expected, width


@pytest.mark.parametrize(("lines", "cut"), [(VLLM, 20), (VLLM, 45), (VLLM, 80), (VLLM, 130), (SGLANG, 9), (SGLANG, 30)])
def test_lines_without_their_start(tmp_path, lines, cut):
    assert answer(tmp_path / "cut.log", [line[cut:] for line in lines]) == answer(tmp_path / "clean.log", lines)


@pytest.mark.parametrize("stamp", ["Mar 14 09:00:01", "Mar  4 09:00:01.123456", "2026-03-14T09:00:01+0000", "[  12.5]"])
def test_the_journal_names_each_host(tmp_path, stamp):
    journal = [
        f"{stamp} {host} python3[{40 + n}]: {line}" for n, line in enumerate(VLLM) for host in ("gpu-a", "gpu-b")
    ]
    assert answer(tmp_path / "journal.log", journal) == 2 * answer(tmp_path / "clean.log", VLLM)
