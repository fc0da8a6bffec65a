"""The diagnosis in plain words: why requests queued, and which flag to try."""

from __future__ import annotations

from collections.abc import Sequence

from inferaudit.diagnose.report import DiagnoseReport, Engine, SweepPlan
from inferaudit.diagnose.views import charts
from inferaudit.diagnose.views.headline import grounds, headline, state, what_is_wrong, when, worst_first
from inferaudit.diagnose.views.next_step import as_one_step, first_advice
from inferaudit.telemetry.verdicts import CAUSE_NAMES
from inferaudit.text import common_folder, count
from inferaudit.view import MAX_SECTIONS, Block, Choice, Note, Section, Table, View, more, run_and_judge

_EVIDENCE = {"exact": "every step, as scheduled", "partial": "per-step log lines", "sampled": "log lines or metrics"}
_STATES = {**CAUSE_NAMES, "none": "rarely queued", "unknown": "cannot tell"}
_FIRST_CODES = ("log_hole", "missing_part", "unreadable_file", "limit_contradicted", "scrape_failed")
_NOTES_IN_ANSWER = 2


def view(report: DiagnoseReport) -> View:
    engines = sorted(report.engines, key=worst_first)
    worst = engines[0]
    shown = View(
        worst.path,
        _answer(engines),
        _basis(worst, len(engines)),
        _sections(engines),
        "good" if all(state(engine) == "none" for engine in engines) else "act",
        next_step=_next_step(worst, report.plan),
        table=_engine_table(engines) if len(engines) > 1 else _cause_table(worst),
        model=worst.model,
        dates=_dates(worst),
        key_figures=_key_figures(worst),
        first_codes=_FIRST_CODES,
    )
    if any(finding.severity == "error" for finding in report.findings):
        _lead_with_errors(shown, report, engines)
    return shown


def _answer(engines: Sequence[Engine]) -> str:
    """Return the worst engine's headline, with its file's name if there are several files."""
    worst = engines[0]
    if state(worst) == "none" or all(engine.path == worst.path for engine in engines):
        return headline(worst)
    return f"{worst.path.removeprefix(_folder_of(engines))}: {headline(worst)}"


def _folder_of(engines: Sequence[Engine]) -> str:
    """Return the folder that all the engines' paths share. Addresses of servers keep their scheme."""
    folder = common_folder(engine.path.rpartition("/")[0] for engine in engines)
    return "" if folder.endswith((":", ":/")) else f"{folder}/"


def _lead_with_errors(shown: View, report: DiagnoseReport, engines: Sequence[Engine]) -> None:
    if "server_lost" in report.finding_counts:
        shown.answer, remedy = "A server stopped answering.", "See the server's log for the reason."
    else:
        shown.answer = "The input has errors."
        remedy = "Fix that, or diagnose an intact copy. An engine whose input has errors gets no verdict."
    shown.next_step = [remedy, *(_sweep(report.plan) if report.plan else ())]
    shown.key_figures = {}
    shown.table = shown.table if len(engines) > 1 else None
    worst = engines[0]
    shown.basis = [] if state(worst) == "unknown" else [f"{_title(worst)}: {what_is_wrong(worst)}", *grounds(worst)]


def _next_step(engine: Engine, plan: SweepPlan | None) -> list[Block]:
    step = as_one_step(first_advice(engine, state(engine)))
    if plan:
        return [step[0], *_sweep(plan)]
    if engine.engine == "vllm" and engine.mns and engine.mbbt and state(engine) in ("mns", "mbbt", "both"):
        step.append(Note("To plan a sweep that tests whether a higher limit pays, add --plan-sweep DIR."))
    return step


def _sweep(plan: SweepPlan) -> list[Block]:
    pairs = ", ".join(f"{config['max_num_seqs']}/{config['max_num_batched_tokens']}" for config in plan.configs)
    example = "The load in it is an example. Use one like the load that queued (--bench-cmd), and your own SLOs."
    about = f"A limit that was reached is not always worth raising. This sweep tests it (MNS/MBBT: {pairs}):"
    return [about, *run_and_judge(plan, example)]


def _basis(engine: Engine, engine_count: int) -> list[Block]:
    leading = grounds(engine)
    slowdowns = [slow.message for slow in engine.slowdowns if slow.message != what_is_wrong(engine)]
    notes = [note for note in engine.notes if note not in leading]
    return [
        f"That is {_title(engine)}, the worst of {engine_count:,} engines." if engine_count > 1 else None,
        " ".join(leading),
        " ".join(slowdowns),
        _evidence(engine),
        " ".join(notes[:_NOTES_IN_ANSWER]),
    ]


def _key_figures(engine: Engine) -> dict[str, str | None]:
    if not engine.observations:
        return {}
    limit = f" of {engine.mns:,}" if engine.mns else ""
    return {
        f"{_observation(engine).capitalize()}s with a queue": _percent(engine.queued_fraction),
        "Longest queue": f"{engine.peak_waiting:,}" if engine.peak_waiting else None,
        "Most running": f"{engine.peak_running:,}{limit}" if engine.peak_running else None,
        "Peak KV use in a queue": _percent(engine.peak_kv_usage),
    }


def _dates(engine: Engine) -> str | None:
    """Return the days that the input covers, as it writes them: many logs have no year."""
    times = filter(None, (engine.first_time, engine.last_time, engine.crash_time))
    if not (days := [time.partition(" ")[0] for time in times]):
        return None
    span = " to ".join(dict.fromkeys((days[0], days[-1])))
    return span if days[0].count("-") == 2 else f"{span} (no year logged)"


def _engine_table(engines: Sequence[Engine]) -> Table:
    columns: dict[str, list[str | None]] = {
        "File": [engine.path for engine in engines],
        "Result": [_STATES.get(state(engine), state(engine)) for engine in engines],
        "Queued": [_percent(engine.queued_fraction) for engine in engines],
    }
    if len({engine.path for engine in engines}) < len(engines):
        columns["Engine"] = [engine.name for engine in engines]
    headers = [header for header, cells in columns.items() if any(cells)]
    rows = zip(*(columns[header] for header in headers), strict=True)
    return Table(headers, rows, [index for index, header in enumerate(headers) if header != "Queued"], paths=0)


def _cause_table(engine: Engine) -> Table:
    causes = sorted(engine.causes.items(), key=lambda cause: -cause[1])
    rows = ((CAUSE_NAMES[cause], _percent(share)) for cause, share in causes if share)
    return Table(("Why requests queued", f"Share of all {_observation(engine)}s"), rows)


def _sections(engines: Sequence[Engine]) -> list[Section]:
    if len(engines) == 1:
        (engine,) = engines
        return [
            Section("Over time", _over_time(engine)),
            Section("Evidence", _about(engine)),
            Section("All advice", _all_advice(engine)),
        ]
    folder = _folder_of(engines)
    options = [
        Section(
            _title(engine).removeprefix(folder),
            [what_is_wrong(engine), *_over_time(engine), *_about(engine), _cause_table(engine), *_all_advice(engine)],
        )
        for engine in engines[:MAX_SECTIONS]
    ]
    return [Section("Each engine", [Choice("Engine", options), more(len(engines) - MAX_SECTIONS, "engines")])]


def _over_time(engine: Engine) -> list[Block]:
    blocks: list[Block] = [charts.timeline(engine)]
    if worst := engine.worst_episode:
        cause = CAUSE_NAMES[worst.cause]
        blocks.append(f"Worst episode: {when(worst)}, with up to {worst.peak_waiting:,} waiting ({cause}).")
    if len(engine.episodes) > 1:
        episodes = sorted(engine.episodes, key=lambda episode: -episode.peak_waiting)
        rows = ((when(e), f"{e.peak_waiting:,}", _percent(e.queued_fraction), CAUSE_NAMES[e.cause]) for e in episodes)
        heading = f"Episodes ({engine.episode_count:,}), worst first"
        blocks.append(Table((heading, "Longest\nqueue", "Queued", "Cause"), rows, text_columns={0, 3}))
    return blocks


def _about(engine: Engine) -> list[Block]:
    until_crash = engine.crashed and engine.observations
    return [
        f"Until the crash: {_STATES[engine.verdict]}." if until_crash else None,
        _evidence(engine),
        f"Also read, from the same server: {', '.join(engine.same_server)}." if engine.same_server else None,
        _mean_latencies(engine),
        *engine.doubts,
        *(slowdown.message for slowdown in engine.slowdowns),
        *engine.notes,
    ]


def _all_advice(engine: Engine) -> list[Block]:
    first = first_advice(engine, state(engine))
    steps = [first, *([advice] for advice in engine.advice if advice not in first)]
    return [block for step in steps for block in as_one_step(step)]


def _evidence(engine: Engine) -> str | None:
    if not engine.observations:
        return None
    seen = f"{count(engine.observations, _observation(engine))} ({_EVIDENCE[engine.evidence]})"
    limits = ((engine.mns_flag, engine.mns), (engine.mbbt_flag, engine.mbbt))
    stated = ", ".join(f"{flag} is {value or 'not stated'}" for flag, value in limits)
    share = _percent(engine.queued_fraction)
    summary = f"Requests queued in {share} of {seen}" if share else f"Read {seen}"
    return f"{summary}. Limits{', per rank' if engine.ranks > 1 else ''}: {stated}."


def _mean_latencies(engine: Engine) -> str | None:
    if not (means := engine.mean_latencies):
        return None
    named = {"queue time": means.queue_ms, "TTFT": means.ttft_ms, "TPOT": means.tpot_ms}
    listed = ", ".join(f"{name} {ms:,.1f} ms" for name, ms in named.items() if ms is not None)
    return f"Means between the first and the last scrape: {listed}."


def _title(engine: Engine) -> str:
    return f"{engine.path} ({engine.name})"


def _observation(engine: Engine) -> str:
    return "sample" if engine.evidence == "sampled" else "step"


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"
