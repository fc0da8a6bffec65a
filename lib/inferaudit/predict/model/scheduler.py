"""A model of vLLM's scheduler: both limits, chunked prefill, KV blocks, preemption and async scheduling.

It needs only the standard library, so that it can be tested beside the real one.

Every decoding request gets one token in every step. So the decoders are kept as totals, not visited one by one, and a
series of steps in which nothing starts or ends is taken at once.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from heapq import heappop, heappush
from math import hypot, inf, sqrt
from typing import Literal, NamedTuple

from inferaudit.stats.arithmetic import ceil_div

Limit = Literal["mns", "mbbt", "kv"]


class Costs(NamedTuple):
    """In seconds, except `knee`."""

    base: float
    token: float
    """For each token of a step beyond the knee, where the step turns from memory-bound to compute-bound."""
    knee: float
    """In tokens."""
    sequence: float
    context: float
    """For each token that the decoding requests have in the cache."""
    attention: float
    """For each pair of a prefill token and an earlier one."""
    mixed: float
    mixed_context: float
    """These two are added in a step that prefills."""
    latency: float
    """Between the engine and the client, for each request."""
    front_end: float
    """The API server's work on each request. It takes one at a time."""
    stream_lag: float = 0.0
    """A new request waits this long for each answer that the API server is streaming."""
    experts: float = 0.0
    """To read all the experts of a mixture. A step reads only those that its tokens are routed to."""
    experts_half: float = 32.0
    """The tokens of a step that reads half of them."""

    def of_tokens(self, tokens: float) -> float:
        """Return the cost of a step's tokens: near zero below the knee and linear above it, with a smooth turn."""
        over = tokens - self.knee
        return self.token * (over + hypot(over, self.knee / 2) - self.knee * (sqrt(1.25) - 1)) / 2

    def of_step(self, prefill: float, prefills: float, pairs: float, decodes: float, context: float) -> float:
        seconds = self.base + self.of_tokens(prefill + decodes) + self.sequence * (prefills + decodes)
        seconds += self.experts * (prefill + decodes) / (prefill + decodes + self.experts_half)
        if prefill:
            seconds += self.attention * pairs + self.mixed + self.mixed_context * context
        return seconds + self.context * context


class Server(NamedTuple):
    mns: int
    mbbt: int
    blocks: int | None
    """Those that requests can hold. Each request must fit in them alone."""
    block_size: int = 16
    async_scheduling: bool = True


class ClientLoad(NamedTuple):
    due_s: Sequence[float]
    prompt_tokens: Sequence[int]
    answer_tokens: Sequence[int]
    concurrency: int | None = None
    cached_tokens: Sequence[int] = ()
    """Of each prompt, those that hit the prefix cache. They need no prefill, but the request holds their blocks."""


Steps = tuple[int, float, int, int, int, Limit | None]
"""Similar steps in a row: their number, mean seconds, decodes, prefill tokens, context, and why requests waited."""


class Replay(NamedTuple):
    """For each request, the client's times of sending it, of its first token and of its last."""

    sent_s: list[float]
    first_s: list[float]
    last_s: list[float]
    steps: list[Steps]
    preemptions: int


def replay(load: ClientLoad, server: Server, costs: Costs) -> Replay:
    clients, scheduler, engine = _Clients(load, costs), _Scheduler(load, server), _Engine(server, costs)
    while len(clients.freed_at) < clients.total:
        clients.deliver(engine.now, scheduler)
        if not scheduler.running and not scheduler.waiting:
            engine.now = clients.arrival
            continue
        batch = scheduler.form_batch()
        engine.run_step(batch)
        finishing = scheduler.advance(batch)
        if batch.prefilled or finishing:
            clients.receive(batch.prefilled, finishing, engine.busy_until)
        if not finishing and (count := scheduler.quiet_steps()) > 0:
            _skip_quiet_steps(count, clients, scheduler, engine)
    return Replay(clients.sent, clients.first, clients.last, engine.steps, scheduler.preemptions)


def _skip_quiet_steps(count: int, clients: _Clients, scheduler: _Scheduler, engine: _Engine) -> None:
    """Take up to `count` decode steps at once. Stop where a request arrives, or a decoder finds no block."""
    if not scheduler.waiting and clients.arrived < clients.total:
        if clients.arrival <= engine.now or (clients.arrival == inf and clients.may_send()):
            return
        if clients.arrival < inf:
            count = min(count, engine.steps_before(clients.arrival, scheduler.decodes, scheduler.context))
    if (count := scheduler.reserve_blocks(count)) > 0:
        engine.run_decode_steps(count, scheduler.decodes, scheduler.context, scheduler.quiet_limit())
        scheduler.decode(count)


class _Clients:
    """Sends the requests through the API server, and notes when their tokens come back."""

    def __init__(self, load: ClientLoad, costs: Costs) -> None:
        self.due, self.costs, self.total = load.due_s, costs, len(load.due_s)
        self.slots = load.concurrency or self.total
        self.sent, self.first, self.last = [0.0] * self.total, [0.0] * self.total, [0.0] * self.total
        self.freed_at: list[float] = []  # when the slots come free
        self.arrived = 0
        self.arrival = inf  # when the next request reaches the engine, once it has been sent
        self.front_end_free = 0.0

    def may_send(self) -> bool:
        return self.arrived - self.slots < len(self.freed_at)

    def deliver(self, now: float, scheduler: _Scheduler) -> None:
        """Queue the requests that have reached the engine by now."""
        while self.arrived < self.total:
            if self.arrival == inf and self.may_send():
                self._send(len(scheduler.running))
            if self.arrival > now:
                return
            scheduler.waiting.append(self.arrived)
            self.arrived, self.arrival = self.arrived + 1, inf

    def _send(self, streaming: int) -> None:
        request, start = self.arrived, self.due[self.arrived]
        if request >= self.slots:
            start = max(start, self.freed_at[request - self.slots])
        self.sent[request] = start
        taken_up = max(start + self.costs.stream_lag * streaming, self.front_end_free)
        self.arrival = self.front_end_free = taken_up + self.costs.front_end

    def receive(self, prefilled: list[int], finishing: list[int], step_end: float) -> None:
        received = step_end + self.costs.latency
        for request in prefilled:
            self.first[request] = self.first[request] or received  # a preempted request is prefilled again
        for request in finishing:
            self.last[request] = received
            self.freed_at.append(received)


class _Batch:
    """The work of one step."""

    __slots__ = ("context", "decodes", "limit", "pairs", "prefill", "prefilled", "prefills")

    def __init__(self, decodes: int, context: int, limit: Limit | None) -> None:
        self.decodes, self.context, self.limit = decodes, context, limit
        self.prefill, self.prefills, self.pairs = 0, 0, 0.0
        self.prefilled: list[int] = []  # the requests whose prefill ends in it


class _Scheduler:
    """Forms each batch, and keeps the KV blocks. It knows no seconds: its clock is `tick`, the number of steps."""

    def __init__(self, load: ClientLoad, server: Server) -> None:
        self.prompts, self.answers = load.prompt_tokens, load.answer_tokens
        self.cached = load.cached_tokens or [0] * len(self.prompts)
        self.mns, self.mbbt, self.blocks, self.block_size, self.overlapped = server
        self.free = 2**62 if self.blocks is None else self.blocks
        self.known = list(self.prompts)  # the tokens to compute before the next one can be sampled
        self.waiting: deque[int] = deque()
        self.running: dict[int, int] = {}  # in the order of admission; a decoder has computed `tick` + its value tokens
        self.ends: list[tuple[int, int]] = []  # a heap of the ticks at which decoders finish
        self.end_of = [-1] * len(self.prompts)
        self.by_phase = [0] * self.block_size  # decoders, by the tick (modulo the block size) when each needs a block
        self.partial: int | None = None  # the request whose prefill is under way
        self.partial_done = 0
        self.finished: list[int] = []  # their last token is in flight, so they still hold a slot and blocks
        self.tick = self.decodes = self.context = self.preemptions = 0

    def form_batch(self) -> _Batch:
        """Running requests come first. If the cache cannot hold their next tokens, the newest are preempted."""
        limit: Limit | None = None
        while (needed := self._blocks_needed()) > self.free:
            self._preempt_newest()
            limit = "kv"
        self.free -= needed
        batch = _Batch(self.decodes, self.context, limit)
        if self.partial is not None:
            self._add_chunk(batch, self.partial, self.partial_done)
        while self.waiting and not batch.limit:
            batch.limit = self._limit_on_next(batch.prefill)
            if not batch.limit:
                self._admit_next(batch)
        return batch

    def _blocks_needed(self) -> int:
        """Return the blocks that the running requests need for their next tokens."""
        size, needed = self.block_size, self.by_phase[self.tick % self.block_size]
        if self.partial is None:
            return needed
        done = min(self.known[self.partial], self.partial_done + self.mbbt - self.decodes)
        return needed + ceil_div(done, size) - ceil_div(self.partial_done, size)

    def _preempt_newest(self) -> None:
        victim, offset = self.running.popitem()
        self.preemptions += 1
        if victim in self.finished:
            self.finished.remove(victim)
            self.free += ceil_div(self._final_tokens(victim), self.block_size)
            return
        if victim == self.partial:
            computed, self.partial = self.partial_done, None
        else:
            computed = self.tick + offset
            self.known[victim] = computed + 1
            self._stop_decoding(victim, offset)
        self.free += ceil_div(computed, self.block_size)
        self.waiting.appendleft(victim)

    def _limit_on_next(self, prefill: int) -> Limit | None:
        """What keeps the first waiting request out of a batch with this many prefill tokens."""
        if len(self.running) >= self.mns:
            return "mns"
        if self.decodes + prefill >= self.mbbt:
            return "mbbt"
        return None if self._next_fits() else "kv"

    def _next_fits(self) -> bool:
        """Whether the next prompt fits in the cache: all of it must, not only its first chunk."""
        return self.known[self.waiting[0]] <= self.free * self.block_size

    def _admit_next(self, batch: _Batch) -> None:
        request = self.waiting.popleft()
        self.running[request], cached = 0, self.cached[request]
        self.free -= ceil_div(cached + self._add_chunk(batch, request, cached), self.block_size)

    def _add_chunk(self, batch: _Batch, request: int, done: int) -> int:
        """Add as much of a prefill as the batch has room for, and return that number of tokens."""
        left, room = self.known[request] - done, self.mbbt - batch.decodes - batch.prefill
        if left <= room:
            chunk, self.partial = left, None
            batch.prefilled.append(request)
        else:
            chunk, self.partial, self.partial_done = room, request, done + room
        batch.prefill += chunk
        batch.prefills += 1
        batch.pairs += chunk * (done + chunk / 2)
        return chunk

    def advance(self, batch: _Batch) -> list[int]:
        """Take the batch's step, and return the requests that get their last token in it."""
        if batch.prefill or batch.decodes:
            self.decode(1)
        for request in batch.prefilled:
            self._start_decoding(request)
        finishing = []
        while self.ends and self.ends[0][0] == self.tick:
            if self.end_of[request := heappop(self.ends)[1]] == self.tick:  # else it was preempted
                finishing.append(request)
                self._stop_decoding(request, self.running[request])
        released = finishing
        if self.overlapped:  # the next step is planned while this one runs, so only the one before has results
            released, self.finished = self.finished, finishing
        for request in released:
            del self.running[request]
            self.free += ceil_div(self._final_tokens(request), self.block_size)
        return finishing

    def decode(self, steps: int) -> None:
        self.tick += steps
        self.context += steps * self.decodes

    def _start_decoding(self, request: int) -> None:
        offset = self.running[request] = self.known[request] - self.tick
        end = self.end_of[request] = self._final_tokens(request) - offset
        heappush(self.ends, (end, request))
        self.by_phase[-offset % self.block_size] += 1
        self.decodes += 1
        self.context += self.known[request]

    def _stop_decoding(self, request: int, offset: int) -> None:
        self.end_of[request] = -1
        self.by_phase[-offset % self.block_size] -= 1
        self.decodes -= 1
        self.context -= self.tick + offset

    def _final_tokens(self, request: int) -> int:
        """Return a finished request's tokens in the cache. The last token of an answer never enters it."""
        return self.prompts[request] + self.answers[request] - 1

    def quiet_steps(self) -> int:
        """How many steps only decode, before a request ends or a waiting one is admitted."""
        if self.partial is not None or not self.decodes or (self.waiting and not self.quiet_limit()):
            return 0
        return self.ends[0][0] - self.tick - 1

    def quiet_limit(self) -> Limit | None:
        """What keeps the first waiting request out until a running one ends."""
        if not self.waiting:
            return None
        return "mns" if len(self.running) >= self.mns else None if self._next_fits() else "kv"

    def reserve_blocks(self, steps: int) -> int:
        """Take the blocks for as many of these decode steps as the cache can hold, and return their number."""
        if self.blocks is None:
            return steps
        if (needed := self._blocks_to_decode(steps)) > self.free:
            steps = self.free // self.decodes * self.block_size
            while self._blocks_to_decode(steps + 1) <= self.free:
                steps += 1
            needed = self._blocks_to_decode(steps)
        self.free -= needed
        return steps

    def _blocks_to_decode(self, steps: int) -> int:
        size, phase = self.block_size, self.tick % self.block_size
        return steps // size * self.decodes + sum((self.by_phase * 2)[phase : phase + steps % size])


class _Engine:
    """Costs the steps, and keeps the time."""

    def __init__(self, server: Server, costs: Costs) -> None:
        self.costs, self.overlapped = costs, server.async_scheduling
        self.now = 0.0  # when the next step is planned: with async scheduling, as the one before it starts
        self.busy_until = 0.0
        self.steps: list[Steps] = []
        self.without_context: dict[int, float] = {}  # the seconds of a decode step, by its number of decodes

    def run_step(self, batch: _Batch) -> None:
        start = self.now if self.now > self.busy_until else self.busy_until
        if batch.prefill or batch.decodes:
            if batch.prefill:
                seconds = self.costs.of_step(batch.prefill, batch.prefills, batch.pairs, batch.decodes, batch.context)
            else:
                seconds, _ = self._decode_cost(batch.decodes, batch.context)
            self.busy_until = start + seconds
            self.steps.append((1, seconds, batch.decodes, batch.prefill, batch.context, batch.limit))
        self.now = start if self.overlapped else self.busy_until

    def run_decode_steps(self, count: int, decodes: int, context: int, limit: Limit | None) -> None:
        seconds, growth = self._decode_cost(decodes, context)
        mean = seconds + growth * (count - 1) / 2
        self.busy_until += count * mean
        self.now = self.busy_until - (seconds + growth * (count - 1) if self.overlapped else 0)
        self.steps.append((count, mean, decodes, 0, context, limit))

    def steps_before(self, arrival: float, decodes: int, context: int) -> int:
        """How many decode steps are planned before an arrival."""
        if (ahead := arrival - self.busy_until) <= 0:
            return 1
        seconds, growth = self._decode_cost(decodes, context)
        half = seconds - growth / 2
        ended = int(2 * ahead / (half + sqrt(half * half + 2 * growth * ahead)))  # their total time is a quadratic
        return ended + 1 + self.overlapped

    def _decode_cost(self, decodes: int, context: int) -> tuple[float, float]:
        """The seconds of the next decode step, and how much longer each later one takes."""
        if (fixed := self.without_context.get(decodes)) is None:
            fixed = self.without_context[decodes] = self.costs.of_step(0, 0, 0, decodes, 0)
        return fixed + self.costs.context * context, self.costs.context * decodes
