"""`inferaudit diagnose`: its terminal output."""

from inferaudit.cli import terminal
from inferaudit.cli.terminal import say, verbatim
from inferaudit.diagnose import wording
from inferaudit.diagnose.report import DiagnoseReport, Engine, SweepPlan
from inferaudit.text import count

ENGINES_SHOWN, EPISODES_SHOWN = 8, 5


def show(report: DiagnoseReport, own_load: bool) -> None:
    busiest = sorted(report.engines, key=lambda engine: -(engine.queued_fraction or 0))
    shown = report.engines if len(busiest) <= ENGINES_SHOWN else busiest[:ENGINES_SHOWN]
    for index, engine in enumerate(shown):
        if index:
            say()
        _engine(engine)
    if hidden := len(report.engines) - len(shown):
        say(f"And {count(hidden, 'engine')} that queued less: see the report (--output or --json).")
    if report.plan:
        _plan(report.plan, own_load)
    terminal.findings(report.findings, report.finding_counts)


def _engine(engine: Engine) -> None:
    say(f"{engine.path} ({engine.name})" if engine.name else engine.path, "underline")
    say(f"Verdict: {engine.verdict}. {wording.answer(engine)}", "bold")
    say(wording.evidence(engine))
    if causes := [f"{cause} {share:.1%}" for cause, share in engine.causes.items() if share]:
        say(f"Causes: {', '.join(causes)}.")
    if worst := engine.worst_episode:
        say(f"Worst episode: {wording.when(worst)}, verdict {worst.verdict}, up to {worst.peak_waiting:,} waiting.")
    for note in engine.notes:
        say(f"Note: {note}")
    if len(engine.episodes) > 1:
        longest = sorted(engine.episodes, key=lambda episode: -episode.peak_waiting)[:EPISODES_SHOWN]
        say()
        rows = ((wording.when(e), e.cause, f"{e.peak_waiting:,}") for e in engine.episodes if e in longest)
        terminal.table((f"Episodes ({len(longest)} of {engine.episode_count:,})", "Cause", "Peak queue"), rows, 2)
    say()
    for advice in engine.advice:
        say(advice.message, "bold" if advice.flag else "")
        if advice.price:
            say(f"Price: {advice.price}")
        if advice.command:
            verbatim(f"  {advice.command}")


def _plan(plan: SweepPlan, own_load: bool) -> None:
    say()
    pairs = ", ".join(f"{config['max_num_seqs']}/{config['max_num_batched_tokens']}" for config in plan.configs)
    say(f"A limit that binds is not always worth raising. This sweep tests it (MNS/MBBT: {pairs}):", "bold")
    verbatim(f"  {plan.command}")
    if not own_load:
        say("The load in it is an example. Use one like the load that queued (--bench-cmd), and your own SLOs.")
    say("Then judge it:")
    verbatim(f"  {plan.audit_command}")
