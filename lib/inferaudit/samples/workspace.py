"""One small input for each job: real vLLM output where we have it, simulated otherwise."""

from __future__ import annotations

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np

from inferaudit.samples.attempts import write_attempts
from inferaudit.samples.chat_trace import write_chat_trace
from inferaudit.samples.dumps import draw_accepted, draw_hits, passages, write_dump
from inferaudit.samples.evaluations import write_evaluations
from inferaudit.samples.rates import write_rates

_HERE = Path(__file__).parent


def write_samples(folder: Path) -> None:
    """The folder must hold none of the samples yet."""
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(_HERE / "vllm-sweep.tar.xz") as archive:
        _unpack(archive, "vllm-sweep/", folder / "sweep")
    for build, mbbt in (("before", 2048), ("after", 4096)):
        (folder / build).mkdir()
        for result in (folder / "sweep").glob(f"*seqs=8-*tokens={mbbt}/run=*.json"):
            shutil.copy(result, folder / build)
    with tarfile.open(_HERE / "vllm-logs.tar.xz") as archive:
        _unpack(archive, "mns8_mbbt2048/server.log", folder / "server.log")
    write_rates(folder / "rates")
    write_chat_trace(folder / "chat-trace.jsonl")

    rng = np.random.default_rng(0)
    ease, depth = passages(rng, 4095), np.linspace(0, 1, 4095)
    (folder / "dumps").mkdir()
    for name, shift in (
        ("bf16", 0.0),
        ("quantised", -0.09 * depth),
    ):  # the same random draws, and a loss that grows with depth
        write_dump(
            folder / f"dumps/{name}.jsonl", draw_hits(np.random.default_rng(1), ease + rng.normal(0, 0.2, 4095), shift)
        )

    (folder / "drafters").mkdir()
    for name, rate in (("small", 0.55), ("large", 0.7)):
        draws = np.random.default_rng(2)
        hits = draw_hits(draws, ease[:1023], (rate - 0.7) / 3)
        write_dump(folder / f"drafters/{name}.jsonl", hits, accepted=draw_accepted(draws, hits, rate))

    (folder / "attempts").mkdir()
    write_attempts(folder / "attempts/synthetic.jsonl", 400)
    write_evaluations(folder / "evals")
    _write_banks(folder, rng)


def _unpack(archive: tarfile.TarFile, prefix: str, target: Path) -> None:
    for member in archive:
        if member.name.startswith(prefix) and (source := archive.extractfile(member)):
            path = target / member.name.removeprefix(prefix)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as sink:
                shutil.copyfileobj(source, sink)


def _write_banks(folder: Path, rng: np.random.Generator) -> None:
    """Write a sound folder of shards, and a cache whose encoder skipped part of its length-sorted order."""
    rows = rng.normal(size=(20_000, 64))
    features = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float16)
    (folder / "embeddings").mkdir()
    for index, shard in enumerate(np.split(features[:3000], 3)):
        np.save(folder / f"embeddings/emb_{index}.npy", shard)
    lengths = rng.integers(1, 257, len(features)).astype("<i4")
    order = np.argsort(lengths, kind="stable")
    features[order[7000:9800]] = 0
    features[order[16_000:16_200]] = np.nan
    (cache := folder / "cache").mkdir()
    np.save(cache / "features.f16.npy", features)
    lengths.tofile(cache / "lengths.i32")
    (cache / "manifest.json").write_text(json.dumps({"text_count": len(features), "hidden_size": 64, "complete": True}))
