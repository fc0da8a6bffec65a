"""Acceptance from server logs, metrics and Spec-Bench answers."""

import gzip
import json
import textwrap
from pathlib import Path

import pytest
from pytest import approx

from inferaudit import Execution, InputError, measure_acceptance

GOOD, POOR = (0.8, 0.5, 0.2), (0.1, 0.0, 0.0)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, lines):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return name


def clock(n):
    return f"09:{n // 6:02}:{n % 6}0"


def vllm(n, survival=GOOD, rounds=1000, drafted=None, old=False):
    accepted, drafted = round(rounds * sum(survival)), drafted or rounds * len(survival)
    length, rate = (
        f"Mean acceptance length: {1 + sum(survival):.2f}",
        f"Draft acceptance rate: {accepted / drafted:.1%}",
    )
    counts = f"Accepted: {accepted} tokens, Drafted: {drafted} tokens"
    positions = "Per-position acceptance rate: " + ", ".join(f"{share:.3f}" for share in survival)
    speeds = "Accepted throughput: 1.00 tokens/s, Drafted throughput: 2.00 tokens/s"
    fields = (rate, length, counts, positions) if old else (length, speeds, counts, positions, f"Avg {rate}")
    return f"(APIServer pid=7) INFO 03-14 {clock(n)} [metrics.py:101] SpecDecoding metrics: {', '.join(fields)}"


def sglang(n, length, running):
    return (
        f"[2026-03-14 {clock(n)} TP0] Decode batch, #running-req: {running}, #token: 9, token usage: 0.10, accept len: "
        f"{length:.2f}, accept rate: 0.50, cuda graph: True, gen throughput (token/s): 9.00, #queue-req: 0,"
    )


def counters(rounds, *survivors):
    name = "vllm:spec_decode_num_"
    totals = {"drafts": rounds, "draft_tokens": rounds * len(survivors), "accepted_tokens": sum(survivors)}
    return {f'{name}{key}_total{{engine="0"}}': value for key, value in totals.items()} | {
        f'{name}accepted_tokens_per_pos_total{{engine="0",position="{n}"}}': own for n, own in enumerate(survivors)
    }


def scrape(*counts):
    return [f"{name} {value}" for name, value in counters(*counts).items()]


def answers(name, lengths, count=20, model="m"):
    rows = (
        {"question_id": n, "category": "ab"[n % 2], "model_id": model, "choices": [{"accept_lengths": lengths(n)}]}
        for n in range(count)
    )
    return write(name, map(json.dumps, rows))


@pytest.mark.parametrize("old", [False, True])
def test_vllm_lines_are_weighted_by_their_rounds(old):
    log = write("a.log", [vllm(0, GOOD, 900, old=old), vllm(1, (0, 0, 0), 100, old=old)])
    report = measure_acceptance(log, draft_cost=0.15)
    assert (report.evidence, report.k, report.overall.n, report.recommended_drafts) == ("served", 3, 1000, 2)
    assert report.overall.tokens_per_round == approx(2.35)
    assert report.overall.survival == approx([0.72, 0.45, 0.18])


def test_short_drafts_and_idle_lines():
    idle = vllm(1, (0, 0, 0)).replace("Drafted: 3000", "Drafted: 0").replace("0.000", "nan").replace("0.0%", "nan%")
    report = measure_acceptance(write("a.log", [vllm(0, drafted=2000), idle]))
    assert (report.overall.n, report.overall.tokens_per_round, report.findings) == (1000, approx(2.5), [])
    assert "n-grams" in report.served.notes[0]


@pytest.mark.parametrize(
    "saved",
    [
        lambda line: f"\x1b[1;36m{line}\x1b[0m\r",
        lambda line: json.dumps({"log": line + "\n", "stream": "stdout"}),
        lambda line: textwrap.fill(line, 100),
        lambda line: textwrap.fill(line, 72),
        lambda line: line.partition("metrics: ")[2],
        lambda line: "\n".join(line[at : at + 80] for at in range(0, len(line), 80)),
        lambda line: line.partition("] ")[2],
        lambda line: line.replace("Per-", "Verified: 3000 tokens, Per-"),
    ],
)
def test_a_log_gives_the_same_however_it_was_saved(saved):
    report = measure_acceptance(write("a.log", [saved(vllm(0)), saved(vllm(1, POOR))]))
    assert (report.overall.n, report.overall.tokens_per_round, report.findings) == (2000, approx(1.8), [])


def test_a_rotated_log_is_one_engine_and_its_overlap_counts_once():
    write("logs/a.log", [vllm(n, POOR) for n in range(5, 10)])
    older = "".join(vllm(n, GOOD if n < 5 else POOR) + "\n" for n in range(6))
    Path("logs/a.log.1.gz").write_bytes(gzip.compress(older.encode()))
    write("logs/notes.txt", ["hello"])
    report = measure_acceptance("logs")
    (engine,) = report.served.engines
    assert (engine.rounds, engine.collapses[0].time) == (10_000, "03-14 09:00:50")
    assert [file.path for file in report.served.skipped] == ["logs/notes.txt"]


def test_a_utf16_file_beside_the_logs_is_passed_over():
    write("logs/a.log", [vllm(n) for n in range(5)])
    Path("logs/notes.txt").write_text("hello\n", encoding="utf-16")
    report = measure_acceptance("logs")
    assert (report.valid, report.overall.n) == (True, 5000)
    assert report.findings == []


@pytest.mark.parametrize(
    "change", [("length: 2.50", "length: 3.50"), ("0.800, 0.500", "0.500, 0.800"), ("Accepted: 1500", "Accepted: 4500")]
)
def test_a_line_that_contradicts_itself_is_damage(change):
    report = measure_acceptance(write("a.log", [vllm(0), vllm(1).replace(*change)]))
    assert (report.exit_code, report.overall, report.findings[0].place) == (1, None, "a.log:2")


def test_sglang_lines_are_weighted_by_running_requests():
    report = measure_acceptance(write("a.log", [sglang(0, 3, 30), sglang(1, 2, 10)]), draft_cost=0.1)
    assert report.overall.tokens_per_round == approx(2.75)
    assert {report.k, report.overall.chain, report.overall.speedup, report.recommended_drafts} == {None}


def test_a_collapse_is_one_engines(cli):
    lines = []
    for n in range(30):
        for engine in (0, 1):
            lines.append(
                f"INFO 03-14 {clock(n)} [l.py:1] Engine 00{engine}: Avg prompt throughput: 0.0 tokens/s, "
                "Running: 1 reqs, GPU KV cache usage: 1.0%"
            )
            lines.append(vllm(n, POOR if engine and n >= 12 else GOOD))
    report = measure_acceptance(write("a.log", lines), draft_cost=0.1)
    assert [[own.time for own in engine.collapses] for engine in report.served.engines] == [[], ["03-14 09:02:00"]]
    assert report.recommended_drafts is None
    assert "engine 1 collapsed at 03-14 09:02:00" in cli("acceptance", "a.log", "--html", "a.html").out
    assert "over time" in Path("a.html").read_text()


def test_a_quiet_period_is_no_collapse():
    lines = [vllm(n) if n < 10 else vllm(n, POOR, 10) for n in range(100)]
    assert measure_acceptance(write("a.log", lines)).findings == []


def test_one_scrape_gives_the_totals_and_two_their_growth():
    assert measure_acceptance(write("m/before.prom", scrape(100, 80, 50))).overall.survival == approx([0.8, 0.5])
    write("m/after.prom", scrape(200, 120, 60))
    assert measure_acceptance("m").overall.survival == approx([0.4, 0.1])


@pytest.mark.parametrize("form", ["scrapes", "reply", "grafana", "aiperf"])
def test_counters_survive_a_restart_in_each_form(form):
    readings = [(0, 0, 0), (100, 80, 50), (200, 160, 100), (100, 20, 20)]
    samples = {1_770_000_000 + 15 * n: counters(*own) for n, own in enumerate(readings)}
    names = list(counters(0, 0, 0))
    labels = {
        name: dict(pair.split("=") for pair in name.partition("{")[2][:-1].replace('"', "").split(","))
        for name in names
    }
    if form == "scrapes":
        lines = [f"{name} {value} {time}000" for time, own in samples.items() for name, value in own.items()]
    elif form == "reply":
        result = [
            {
                "metric": {"__name__": name.partition("{")[0], **labels[name]},
                "values": [[time, str(own[name])] for time, own in samples.items()],
            }
            for name in names
        ]
        lines = [json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})]
    elif form == "grafana":
        lines = [",".join(["Time", *('"' + name.replace('"', '""') + '"' for name in names)])]
        lines += [",".join(map(str, [time * 1000, *own.values()])) for time, own in samples.items()]
    else:
        lines = []
        for time, own in samples.items():
            metrics = {}
            for name, value in own.items():
                metrics.setdefault(name.partition("_total")[0], []).append({"labels": labels[name], "value": value})
            lines.append(json.dumps({"endpoint_url": "u", "timestamp_ns": time * 10**9, "metrics": metrics}))
    report = measure_acceptance(write("m.txt", lines))
    assert (report.overall.n, report.overall.survival) == (300, approx([0.6, 0.4]))


def test_aiperfs_summary_gives_the_totals():
    metrics = {
        f"vllm:spec_decode_num_{name}": {"series": [{"endpoint_url": "u", "stats": {"total": total, "rate": 1}}]}
        for name, total in (("drafts", 100), ("accepted_tokens", 150))
    }
    rows = [f"u,counter,{name},tokens,{own['series'][0]['stats']['total']},1" for name, own in metrics.items()]
    for path in (
        write("server_metrics_export.json", [json.dumps({"metrics": metrics})]),
        write("server_metrics_export.csv", ["Endpoint,Type,Metric,Unit,total,rate", *rows]),
    ):
        assert measure_acceptance(path).overall.tokens_per_round == approx(2.5)


def test_sglangs_gauge_is_ignored_while_idle():
    readings = [(3, 30), (2, 10), (2, 0), (2, 0)]
    lines = [f"sglang:spec_accept_length {length}\nsglang:num_running_reqs {running}" for length, running in readings]
    assert measure_acceptance(write("m.prom", lines)).overall.tokens_per_round == approx(2.75)
    assert measure_acceptance(write("one.prom", lines[-1:])).overall.tokens_per_round == approx(2)


def test_answers_by_category_and_paired_by_question(cli):
    new = answers("new.jsonl", lambda n: [2 + n % 2 * 2] * 9 + [2])
    old = answers("old.jsonl", lambda n: [2 + n % 2 * 2] * 9 + [1], model="old")
    report = measure_acceptance(new, baseline=old)
    assert [own.tokens_per_round for own in report.served.categories] == approx([2, 3.8])
    assert (report.comparison.overall.verdict, report.comparison.overall.tokens_per_round_delta) == (
        "real",
        approx(0.1),
    )
    assert "Accepts more than the baseline" in cli("acceptance", new, "--baseline", old).out
    with pytest.raises(InputError, match="Give one model's answers"):
        measure_acceptance([new, old])


@pytest.mark.parametrize(
    ("periods", "first", "verdict"), [(20, 0.6, "real"), (20, 0.801, "within_noise"), (2, 0.6, "unknown")]
)
def test_logs_against_a_baseline(periods, first, verdict):
    new = write("new.log", [vllm(n, (first, 0.5, 0.2)) for n in range(periods)])
    old = write("old.log", [vllm(n) for n in range(periods)])
    assert measure_acceptance(new, baseline=old).comparison.overall.verdict == verdict


def test_refusals():
    log, dump = write("a.log", [vllm(0)]), write("d.jsonl", ['{"pos":8,"drafts":[1],"targets":[1],"hits":[true]}'])
    for paths, baseline, reason in [
        ([log, dump], (), "neither pooled nor compared"),
        (dump, log, "neither pooled nor compared"),
        ([log, write("m.prom", scrape(100, 80))], (), "same rounds twice"),
        (write("idle.log", [sglang(0, 0, 1)]), (), "idle.log: no speculation lines with a draft"),
        (write("plain.log", ["INFO 03-14 09:00:00 started"]), (), "no speculation lines.*--speculative-config"),
    ]:
        with pytest.raises(InputError, match=reason):
            measure_acceptance(paths, baseline=baseline)


def test_shards_do_not_change_a_long_logs_report():
    lines = [vllm(0, POOR if n > 4000 else GOOD).partition("] ")[2] for n in range(5000)]
    whole = measure_acceptance(write("a.log", lines))
    sharded = measure_acceptance("a.log", execution=Execution(shard_size=2**17))
    assert whole.overall.n == sharded.overall.n == 5_000_000
    assert whole.served.engines[0].collapses[0].line == sharded.served.engines[0].collapses[0].line
    assert whole.served.engines[0].collapses[0].line == approx(4002, abs=2)


def test_mixed_draft_lengths_are_not_answered_by_their_mean(cli):
    write("d/short.log", (vllm(n, GOOD[:1]) for n in range(9)))
    write("d/long.log", map(vllm, range(9)))
    out = cli("acceptance", "d").out
    assert out.startswith("As served, a round gives 1.80 to 2.50 tokens on 2 engines")
    assert "Give each server's run alone" in out and "which this input lacks" not in out
