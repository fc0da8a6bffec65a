"""The page of a diagnosis."""

from __future__ import annotations

from matplotlib.patches import Patch

from inferaudit.diagnose import wording
from inferaudit.diagnose.report import DiagnoseReport, Engine
from inferaudit.report import plots
from inferaudit.report.page import MAX_SECTIONS, Page, Section, grid, more


def page(report: DiagnoseReport) -> Page:
    engines = sorted(report.engines, key=lambda engine: -(engine.queued_fraction or 0))
    worst = engines[0]
    advice = [f"{item.message} Price: {item.price}" if item.price else item.message for item in worst.advice]
    if len(engines) > 1:
        advice.insert(0, f"That is {worst.path} ({worst.name}), which queued most of {len(engines):,} engines.")
    sections = [_section(engine) for engine in engines[:MAX_SECTIONS]]
    if len(engines) > 1:
        rows = (
            (e.path, e.name, e.verdict, None if e.queued_fraction is None else f"{e.queued_fraction:.1%}")
            for e in engines
        )
        sections.append(
            Section(
                "All engines",
                more(len(engines) - MAX_SECTIONS, "timelines"),
                grids=[grid(("File", "Engine", "Verdict", "Queued"), rows)],
            )
        )
    if plan := report.plan:
        text = ["Binding does not prove that raising a limit pays. Run this sweep, then audit it."]
        sections.append(Section("Test it", text, commands=[plan.command, plan.audit_command]))
    commands = [item.command for item in worst.advice if item.command]
    tone = "good" if worst.verdict == "none" else "act"
    return Page("diagnose", worst.path, tone, wording.answer(worst), advice, commands, sections)  # type: ignore[arg-type]


def _section(engine: Engine) -> Section:
    text = [wording.evidence(engine), *engine.notes]
    if worst := engine.worst_episode:
        text.insert(
            1, f"Worst episode: {wording.when(worst)}, verdict {worst.verdict}, up to {worst.peak_waiting:,} waiting."
        )
    rows = ((wording.when(e), e.cause, f"{e.queued_fraction:.0%}", f"{e.peak_waiting:,}") for e in engine.episodes)
    episodes = grid(("Episode", "Cause", "Steps queued", "Peak queue"), rows)
    title = f"{engine.path} ({engine.name}): {engine.verdict}"
    return Section(title, text, [_timeline(engine)] if engine.timeline else [], [episodes])


def _timeline(engine: Engine) -> str:
    figure, panels = plots.canvas(3, height=5.6, sharex=True)
    points, nan = engine.timeline, float("nan")
    span = points[-1].time_s - points[0].time_s
    scale, unit = (3600, "hours") if span > 3 * 3600 else (60, "minutes") if span > 600 else (1, "seconds")
    causes = sorted({point.cause for point in points if point.cause})
    series = {
        "Waiting": [point.waiting for point in points],
        "Running": [point.running for point in points],
        "KV use, %": [nan if point.kv_usage is None else 100 * point.kv_usage for point in points],
    }
    for axes, (name, values) in zip(panels, series.items(), strict=True):
        for cause in causes:
            spans = [(point.time_s / scale, point.span_s / scale) for point in points if point.cause == cause]
            axes.broken_barh(
                spans, (0, 1), transform=axes.get_xaxis_transform(), facecolor=plots.CAUSES[cause], alpha=0.18, lw=0
            )
        times, heights = [], []
        for point, value, after in zip(points, values, [*points[1:], points[-1]], strict=True):
            end = point.time_s + point.span_s
            gap = after.time_s > end + point.span_s / 2  # nothing was observed there, so no line is drawn
            times += [point.time_s / scale, end / scale] + [nan] * gap
            heights += [value, value] + [nan] * gap
        axes.plot(times, heights, color=plots.INK, lw=1.3)
        axes.set(ylabel=name)
        top = 100 if name.startswith("KV") else 1.15 * max(1, *values, (name == "Running") * (engine.mns or 0))
        axes.set_ylim(-0.04 * top, top)
    if engine.mns:
        panels[1].axhline(engine.mns, color=plots.RED, ls="--", lw=1)
        panels[1].annotate(
            f"MNS {engine.mns}",
            (0.005, engine.mns),
            xycoords=("axes fraction", "data"),
            va="bottom",
            color=plots.RED,
            size=9,
        )
    panels[2].set_xlabel(f"{unit} from the first record")
    if causes:
        keys = [Patch(color=plots.CAUSES[cause], alpha=0.35, label=f"queued: {cause}") for cause in causes]
        figure.legend(handles=keys, loc="outside upper center", ncols=len(keys))
    return plots.svg(figure)
