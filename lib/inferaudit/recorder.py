"""Records every scheduler step of a stock vLLM server.

    INFERAUDIT_STEPS_DIR=out/steps vllm serve MODEL --scheduler-cls inferaudit.recorder.Scheduler

This file runs inside the serving environment, so it imports only the standard library and vLLM. Copied alone onto
PYTHONPATH, it is `--scheduler-cls recorder.Scheduler`. It records no prompt, token id or request id.

INFERAUDIT_STEPS_MAX_MB caps what each engine keeps on disk, by deleting its oldest steps. 0 keeps everything.
INFERAUDIT_STEPS_FORMAT=parquet has a child process rewrite each finished part as Parquet, which needs pyarrow.
"""

from __future__ import annotations

import importlib.util
import inspect
import json
import logging
import math
import os
import re
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from time import monotonic_ns
from typing import Any, TextIO

import vllm
from vllm.v1.core.sched.scheduler import Scheduler as StockScheduler

# Under vLLM's logger, so that messages reach the server's log in its format.
log = logging.getLogger("vllm.inferaudit")

FLUSH_SECONDS = 0.5
# About 40 MB of lines. A disk this far behind has hung.
MAX_BACKLOG = 100_000
DEFAULT_MAX_MB = 1000
# The cap holds this many parts of JSONL.
PARTS = 8
# About 80,000 steps. This bounds the memory and the time that a rewrite takes.
MAX_REWRITE_BYTES = 32e6
SHUTDOWN_SECONDS = 2
TESTED_VERSIONS = ("0.33.0", "0.36.0")
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Scheduler(StockScheduler):
    """vLLM's own scheduler, observed. Whatever goes wrong in the recording ends the recording and nothing else."""

    def __new__(cls, vllm_config: Any, *args: Any, **kwargs: Any) -> Any:
        # Given a custom class, vLLM no longer chooses among its schedulers. Older versions lack these settings.
        is_async = getattr(vllm_config.scheduler_config, "async_scheduling", False)
        if getattr(vllm_config, "diffusion_config", None) is not None:
            _warn("The steps of a diffusion model are neither prefill nor decode. Leave out --scheduler-cls.")
            stock = _stock("diffusion_scheduler", "DiffusionAsyncScheduler" if is_async else "DiffusionScheduler")
            return stock(vllm_config, *args, **kwargs)
        if is_async and cls is Scheduler:
            return object.__new__(type("Scheduler", (Scheduler, _stock("async_scheduler", "AsyncScheduler")), {}))
        return object.__new__(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._recording = _Recording(self)
        self._recording.attempt(self._recording.start)

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        recording = self._recording
        recording.attempt(recording.begin_step)
        output = super().schedule(*args, **kwargs)
        recording.attempt(recording.submit, output)
        return output

    def update_from_output(self, scheduler_output: Any, *args: Any, **kwargs: Any) -> Any:
        self._recording.attempt(self._recording.complete, scheduler_output)
        return super().update_from_output(scheduler_output, *args, **kwargs)

    def shutdown(self) -> None:
        self._recording.attempt(self._recording.close)
        super().shutdown()


def _stock(module: str, name: str) -> Any:
    """Import one of vLLM's schedulers only when it is needed, since not every version has it."""
    return getattr(importlib.import_module(f"vllm.v1.core.sched.{module}"), name)


def _warn(reason: str) -> None:
    log.warning("inferaudit is not recording steps; serving goes on. %s", reason)


class SettingError(Exception):
    """An environment variable of the recorder is missing or wrong."""


class _Recording:
    """One engine's stream. A thread of its own writes the lines, so a slow disk delays no step."""

    def __init__(self, scheduler: Any) -> None:
        self.scheduler = scheduler
        self.active = True
        self.step_index = 0
        self.alloc_failed = False
        self.prefix_before = (0, 0)
        self.external = {"queries": 0, "hits": 0}
        self.loaded: dict[str, int] = {}
        self.half_prefilled: set[str] = set()
        self.in_flight: deque[tuple[Any, dict[str, Any]]] = deque()
        self.backlog: deque[str] = deque()
        self.flush_now = threading.Event()
        self.warning = threading.Lock()

    def attempt(self, action: Callable[..., None], *args: Any) -> None:
        if self.active:
            try:
                action(*args)
            except Exception as error:
                self.stop(error)

    def stop(self, error: Exception) -> None:
        self.active = False
        self.flush_now.set()
        if self.warning.acquire(blocking=False):  # never released: both threads may fail, and one warns
            reason = f"{type(error).__name__}: {error}"
            if not isinstance(error, (OSError, SettingError)):
                version = getattr(vllm, "__version__", "of unknown version")
                reason = f"The recorder does not support vLLM {version} with this model and these settings ({reason}). "
                reason += f"It is tested with vLLM {' and '.join(TESTED_VERSIONS)}."
            _warn(reason)

    def start(self) -> None:
        if not (folder := os.environ.get("INFERAUDIT_STEPS_DIR")):
            raise SettingError("set INFERAUDIT_STEPS_DIR to the folder for the step streams")
        max_bytes, as_parquet, header = _max_bytes(), _as_parquet(), _header(self.scheduler)
        _queues(self.scheduler)  # older versions fail here, before there is a file or a change to the scheduler
        self.watch_allocations()
        # Process ids repeat across containers, so they cannot keep the files of a shared folder apart.
        name = f"steps-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}-dp{header['dp_rank']}"
        parts = _Parts(Path(folder).expanduser().absolute(), {**header, "stream_id": name}, max_bytes, as_parquet)
        self.flush_now.set()
        self.writer = threading.Thread(target=self.write, args=(parts,), name="inferaudit-recorder", daemon=True)
        self.writer.start()
        log.info("inferaudit records steps in %s", parts.path(0))

    def watch_allocations(self) -> None:
        """Wrap vLLM's KV allocator. Nothing else shows a refusal or, with --disable-log-stats, a connector's load."""
        has_connector = self.scheduler.connector is not None
        manager = self.scheduler.kv_cache_manager
        allocate = manager.allocate_slots
        # This runs for every request on every step. Naming the usual arguments spares packing them, and is safe only
        # while they are vLLM's own.
        parameters = inspect.signature(allocate).parameters
        lookahead = parameters["num_lookahead_tokens"].default
        if list(parameters)[:2] != ["request", "num_new_tokens"]:
            raise TypeError("allocate_slots has other arguments than it had")

        def allocate_slots(
            request: Any, num_new_tokens: int, *args: Any, num_lookahead_tokens: int = lookahead, **kwargs: Any
        ) -> Any:
            if args or kwargs:
                if num_lookahead_tokens != lookahead:
                    kwargs["num_lookahead_tokens"] = num_lookahead_tokens
                blocks = allocate(request, num_new_tokens, *args, **kwargs)
            else:
                blocks = allocate(request, num_new_tokens, num_lookahead_tokens=num_lookahead_tokens)
            if blocks is None:
                self.alloc_failed = True
            elif kwargs and has_connector:
                self.attempt(self.count_loads, request, kwargs)
            return blocks

        manager.allocate_slots = allocate_slots

    def count_loads(self, request: Any, allocation: dict[str, Any]) -> None:
        """Count a request's first allocation. After an asynchronous load it has another, with tokens computed."""
        if not request.num_computed_tokens and not request.num_preemptions:
            self.external["queries"] += request.num_tokens - allocation.get("num_new_computed_tokens", 0)
            self.external["hits"] += (loaded := allocation.get("num_external_computed_tokens", 0))
            if loaded and self.scheduler.kv_cache_manager.prefix_cache_stats is None:
                self.loaded[request.request_id] = loaded

    def begin_step(self) -> None:
        self.alloc_failed = False
        if (stats := self.scheduler.kv_cache_manager.prefix_cache_stats) is not None:
            self.prefix_before = stats.queries, stats.hits

    def submit(self, output: Any) -> None:
        record: dict[str, Any] = {
            "step_index": self.step_index,
            "submit_mono_ns": monotonic_ns(),
            "model_executed": output.total_num_scheduled_tokens > 0,
            "queues": _queues(self.scheduler),
            **_work(self.scheduler.requests, output, self.half_prefilled),
            "kv": {"usage": round(self.scheduler.kv_cache_manager.usage, 5), "alloc_failed": self.alloc_failed},
            "preemptions": len(output.preempted_req_ids or ()),
            "prefix": {"local": _prefix_lookups(self.scheduler, output, self.prefix_before, self.loaded)},
        }
        if self.scheduler.connector is not None:
            record["prefix"]["external"], self.external = self.external, {"queries": 0, "hits": 0}
        self.in_flight.append((output, record))
        self.step_index += 1

    def complete(self, output: Any) -> None:
        submitted, record = self.in_flight.popleft()
        if submitted is not output:
            raise RuntimeError("vLLM completed its steps out of order")
        if len(self.backlog) >= MAX_BACKLOG:
            raise TimeoutError(f"the disk is {MAX_BACKLOG} steps behind")
        record["complete_mono_ns"] = monotonic_ns()
        self.backlog.append(_encode(record) + "\n")
        # vLLM takes one empty step after its last request, to tell the workers. No step follows, but SIGKILL may.
        if not record["model_executed"] and not any(record["queues"].values()):
            self.flush_now.set()

    def write(self, parts: _Parts) -> None:
        try:
            with closing(parts):
                while self.active or self.backlog:
                    self.flush_now.wait(FLUSH_SECONDS if self.active else 0)
                    self.flush_now.clear()
                    parts.write([self.backlog.popleft() for _ in range(len(self.backlog))])
                    parts.rewrite()
            parts.finish()
        except Exception as error:
            self.stop(error)

    def close(self) -> None:
        self.active = False
        self.flush_now.set()
        self.writer.join(timeout=SHUTDOWN_SECONDS)


class _Parts:
    """The files of one stream. Each starts with the header, and ends with a footer if another part follows."""

    def __init__(self, folder: Path, header: dict[str, Any], max_bytes: float, as_parquet: bool) -> None:
        self.folder, self.header, self.number = folder, header, 0
        self.rewriter = _Rewriter() if as_parquet else None
        self.part_bytes = min(max_bytes / PARTS, MAX_REWRITE_BYTES if as_parquet else math.inf)
        # The cap also holds the open part, and the second copy of a part that is being rewritten.
        self.max_finished_bytes = max_bytes - self.part_bytes * (2 if as_parquet else 1)
        # The finished parts that are kept, oldest first, with their bytes in the form that they have now.
        self.sizes: dict[Path, int] = {}
        folder.mkdir(parents=True, exist_ok=True)
        self.file = self.create()

    def path(self, number: int) -> Path:
        suffix = f".part{number:06}" if number else ""
        return self.folder / f"{self.header['stream_id']}{suffix}.jsonl"

    def create(self) -> TextIO:
        line = _encode({**self.header, "part": self.number, "first_kept_part": self.number - len(self.sizes)}) + "\n"
        file = open(self.path(self.number), "x", encoding="ascii")  # noqa: SIM115
        file.write(line)
        # Twice the header leaves room for the footer, and for the next part's header while the oldest part exists.
        self.room, self.steps = self.part_bytes - 2 * len(line), 0
        return file

    def write(self, lines: list[str]) -> None:
        start = 0
        for at, line in enumerate(lines):
            if len(line) > self.room and self.steps:
                self.file.write("".join(lines[start:at]))
                self.rotate()
                start = at
            self.room -= len(line)
            self.steps += 1
        self.file.write("".join(lines[start:]))
        self.file.flush()

    def rotate(self) -> None:
        """Start the next part. The order matters: a kill at any moment must not make a part look lost."""
        footer = _encode({"record_type": "footer", "written_records": self.steps, "dropped_records": 0}) + "\n"
        finished = self.path(self.number)
        with self.file as full:
            full.flush()
            self.sizes[finished] = full.tell() + len(footer)
            expired = self.expire()
            self.number += 1
            self.file = self.create()
            self.file.flush()
            full.write(footer)
        if self.rewriter:
            self.rewriter.waiting.append(finished)
        for part in expired:
            if self.rewriter:
                self.rewriter.discard(part)
            part.unlink(missing_ok=True)

    def expire(self) -> list[Path]:
        """Take the oldest parts out of `sizes` until the rest fit the cap, and return them."""
        expired = []
        while sum(self.sizes.values()) > self.max_finished_bytes:
            expired.append(next(iter(self.sizes)))
            del self.sizes[expired[-1]]
        return expired

    def rewrite(self) -> None:
        if self.rewriter:
            self.sizes.update(self.rewriter.advance())

    def close(self) -> None:
        self.file.close()

    def finish(self) -> None:
        """After `close`, rewrite the last part too. It gets no footer, since no part follows it."""
        if self.rewriter:
            if self.steps:
                self.rewriter.waiting.append(self.path(self.number))
            while self.rewriter.waiting:
                self.rewriter.advance()
                time.sleep(0.01)


class _Rewriter:
    """Rewrites parts as Parquet, one at a time. In a child process, pyarrow cannot stall or crash the engine."""

    def __init__(self) -> None:
        self.waiting: deque[Path] = deque()
        self.child: subprocess.Popen[bytes] | None = None  # at work on the first waiting part
        self.has_warned = False
        # The child cannot import this file, which would import vLLM.
        self.program = f"import os, sys\nsys.path = {[str(entry) for entry in sys.path]!r}\n"
        self.program += f"{inspect.getsource(_write_parquet)}\n_write_parquet(*sys.argv[1:])"

    def advance(self) -> dict[Path, int]:
        """Start the next rewrite if the last has ended, without waiting. Returns the new size of what was rewritten."""
        sizes = {}
        try:
            if self.child and self.child.poll() is not None:
                part, child, self.child = self.waiting[0], self.child, None
                errors = child.communicate()[1].decode(errors="replace").strip()
                if child.returncode:
                    raise ChildProcessError(errors.rpartition("\n")[2] or f"exit code {child.returncode}")
                sizes[part] = part.with_suffix(".parquet").stat().st_size
                self.waiting.popleft()
            if self.waiting and not self.child:
                self.child = self.start(self.waiting[0])
        except OSError as error:
            part = self.waiting.popleft()
            _unfinished(part).unlink(missing_ok=True)
            if not self.has_warned:
                self.has_warned = True
                log.warning("inferaudit could not rewrite %s as Parquet; recording goes on. %s", part, error)
        return sizes

    def start(self, part: Path) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-c", self.program, part, _unfinished(part), part.with_suffix(".parquet")],
            env={**os.environ, "OMP_NUM_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,  # so that it finishes its part when the server is interrupted
        )

    def discard(self, part: Path) -> None:
        """Remove the oldest part's Parquet, in whatever state it is."""
        if part in self.waiting:
            self.waiting.remove(part)
            if self.child:
                self.child.kill()
                self.child.communicate()
                self.child = None
        _unfinished(part).unlink(missing_ok=True)
        part.with_suffix(".parquet").unlink(missing_ok=True)


def _unfinished(part: Path) -> Path:
    """Where a part's Parquet is written. The commands skip hidden files."""
    return part.with_name(f".{part.stem}.tmp")


def _write_parquet(jsonl: str, unfinished: str, parquet: str) -> None:
    """Run in the child process, where only `os` is imported. The JSONL is deleted once the Parquet is complete."""
    import pyarrow.json
    import pyarrow.parquet

    # Left to guess, pyarrow takes a name such as 2026-01-31 for a time.
    names = pyarrow.json.ParseOptions(explicit_schema=pyarrow.schema({"model": "str", "served_model_name": "str"}))
    table = pyarrow.json.read_json(jsonl, pyarrow.json.ReadOptions(use_threads=False), names)
    rising = dict.fromkeys(["step_index", "submit_mono_ns", "complete_mono_ns"], "DELTA_BINARY_PACKED")
    with open(unfinished, "wb") as file:
        pyarrow.parquet.write_table(
            table, file, compression="zstd", use_dictionary=False, column_encoding=rising, write_page_checksum=True
        )
        file.flush()
        os.fsync(file.fileno())
    os.replace(unfinished, parquet)
    os.unlink(jsonl)


_encode = json.JSONEncoder(separators=(",", ":")).encode


def _max_bytes() -> float:
    text = os.environ.get("INFERAUDIT_STEPS_MAX_MB", "").strip() or str(DEFAULT_MAX_MB)
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text) or 0 < float(text) < 0.1:
        raise SettingError(f"INFERAUDIT_STEPS_MAX_MB is {text!r}: give megabytes from 0.1 up, or 0 for no cap")
    return float(text) * 1e6 or math.inf


def _as_parquet() -> bool:
    text = os.environ.get("INFERAUDIT_STEPS_FORMAT", "").strip().lower() or "jsonl"
    if text not in ("jsonl", "parquet"):
        raise SettingError(f"INFERAUDIT_STEPS_FORMAT is {text!r}: give jsonl or parquet")
    if text == "parquet" and importlib.util.find_spec("pyarrow") is None:
        log.warning("inferaudit records steps as JSONL, since Parquet needs pyarrow in the server's environment.")
        return False
    return text == "parquet"


def _header(scheduler: Any) -> dict[str, Any]:
    config = scheduler.vllm_config
    limits, parallel = config.scheduler_config, config.parallel_config
    # Older versions take the drafting slots out of the budget beforehand, where they must not count twice.
    whole_budget = scheduler.max_num_scheduled_tokens == limits.max_num_batched_tokens
    draft_slots = getattr(config.speculative_config, "max_num_new_slots_for_drafting", 0)
    return {
        "record_type": "header",
        "schema": "inferaudit-steps-v1",
        "engine": "vllm",
        "engine_version": vllm.__version__,
        # The engines of a dense model all have data_parallel_rank 0.
        "dp_rank": getattr(parallel, "data_parallel_index", parallel.data_parallel_rank),
        "mns": limits.max_num_seqs,
        "mbbt": limits.max_num_batched_tokens,
        "effective_mns": getattr(scheduler, "max_num_active_reqs", limits.max_num_seqs),
        "effective_mbbt": scheduler.max_num_scheduled_tokens,
        "async_scheduling": bool(limits.async_scheduling),
        "chunked_prefill_enabled": limits.enable_chunked_prefill,
        "long_prefill_token_threshold": limits.long_prefill_token_threshold,
        "speculative_slots": draft_slots if whole_budget else 0,
        "kv_connector": scheduler.connector is not None,
        # What `vllm serve` loads; the served name may be an alias.
        "model": _without_credentials(config.model_config.model),
        "served_model_name": _without_credentials(config.model_config.served_model_name),
        "server_id": config.instance_id,
        "boot_id": _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else None,
        "wall_ns": time.time_ns(),
        "mono_ns": monotonic_ns(),
    }


def _without_credentials(name: Any) -> Any:
    """A model's URL loses its user info and query, since streams get passed around."""
    if not isinstance(name, str) or "://" not in name:
        return name
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", name)


def _queues(scheduler: Any) -> dict[str, int]:
    running, queued = scheduler.get_request_counts()
    deferred = len(scheduler.deferred_waiting if hasattr(scheduler, "deferred_waiting") else scheduler.skipped_waiting)
    # vLLM counts a paused streaming request as deferred, but it holds a slot and waits only for its client.
    paused = scheduler.num_waiting_for_streaming_input
    return {"running": running + paused, "waiting": queued - deferred, "deferred": max(deferred - paused, 0)}


def _work(requests: dict[str, Any], output: Any, half_prefilled: set[str]) -> dict[str, Any]:
    """Split the step's tokens into prefill, recomputation included, and decode. Update `half_prefilled`."""
    admitted = {new.req_id for new in output.scheduled_new_reqs}
    admitted.update(getattr(output.scheduled_cached_reqs, "resumed_req_ids", ()))  # later versions list them as new
    chunks = {"first": 0, "middle": 0, "final": 0, "unsplit": 0}
    prefill_tokens = 0
    prefilling = admitted | half_prefilled
    for request_id, tokens in output.num_scheduled_tokens.items():
        if tokens == 1 and request_id not in prefilling:
            continue  # the usual decode, told without the cost of reading its request
        request = requests[request_id]
        if request.is_prefill_chunk:
            half_prefilled.add(request_id)
        if request_id in admitted:
            chunks["first" if request.is_prefill_chunk else "unsplit"] += 1
        elif request.is_prefill_chunk:
            chunks["middle"] += 1
        elif request.num_computed_tokens - tokens < max(request.num_prompt_tokens, request.num_tokens - 1):
            chunks["final"] += 1
        else:
            continue
        prefill_tokens += tokens
    half_prefilled -= {key for key in half_prefilled if key not in requests or not requests[key].is_prefill_chunk}
    prefill_requests = sum(chunks.values())
    return {
        "prefill_tokens": prefill_tokens,
        "decode_tokens": output.total_num_scheduled_tokens - prefill_tokens,
        "prefill_requests": prefill_requests,
        "decode_requests": len(output.num_scheduled_tokens) - prefill_requests,
        "chunked_prefill": {**chunks, "tokens": prefill_tokens},
    }


def _prefix_lookups(scheduler: Any, output: Any, before: tuple[int, int], loaded: dict[str, int]) -> dict[str, int]:
    manager = scheduler.kv_cache_manager
    if (stats := manager.prefix_cache_stats) is not None:
        return {"queries": stats.queries - before[0], "hits": stats.hits - before[1]}
    # With --disable-log-stats vLLM does not count. A new request's hits are the tokens that it starts with,
    # less those that a connector `loaded`.
    queries = hits = 0
    for new in output.scheduled_new_reqs if manager.enable_caching else ():
        if not (request := scheduler.requests[new.req_id]).num_preemptions:
            queries += request.num_tokens
            hits += max(new.num_computed_tokens - loaded.get(new.req_id, 0), 0)
    for request_id in [key for key in loaded if key not in scheduler.requests or key in output.num_scheduled_tokens]:
        del loaded[request_id]
    return {"queries": queries, "hits": hits}
