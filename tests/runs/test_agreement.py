"""Every command says the same of the same files, and of a store that holds them."""

import random

import pytest

from inferaudit import audit_regime, compare_runs, ingest_files
from inferaudit.findings import Findings
from inferaudit.predict.inputs.scan import load_inputs
from inferaudit.runs.options import Options
from inferaudit.runtime.execute.runner import start
from tests.runs.made import printed, put, requests, result, server_log

MISHAPS = ("cut short", "contradicts its requests", "wrong rate", "failures", "slow", "copied", "printed too")
OF_A_RUN = {"high_failure_rate", "summary_mismatch", "self_contradiction", "unreadable_file"}


def random_sweep(chance):
    """Write a sweep. Return the paths of its runs by config and load, and those of its damaged files."""
    groups, damaged, from_logs = {}, set(), chance.random() < 0.5
    mishaps = chance.choice((MISHAPS, MISHAPS[3:]))
    loads = chance.sample((4, 8, 16), chance.randint(1, 2))
    for place, mns in enumerate(chance.sample((32, 64, 128, 256), chance.randint(2, 4))):
        folder, speed = f"sweep/{'abcd'[place]}", chance.uniform(1, 2)
        if from_logs:
            put(f"{folder}/server.log", server_log(max_num_seqs=mns))
        for users, number in ((users, number) for users in loads for number in range(3)):
            mishap = chance.choice(mishaps) if number and chance.random() < 0.3 else None
            seconds = 1000 / users / speed * chance.uniform(1, 1.02) * (1.1 if mishap == "slow" else 1)
            saved = result(seconds, 40, users=users, answer=20, ttft=(80, chance.choice((300, 300, 300, 300, 900))))
            saved |= {} if from_logs else {"max_num_seqs": mns}
            saved |= {
                "contradicts its requests": requests(40, 0.01, answer=20),
                "wrong rate": {"request_throughput": 99},
                "failures": {"num_prompts": 40, "completed": 38, "failed": 2, "request_throughput": 38 / seconds},
            }.get(mishap, {})
            path = put(f"{folder}/c{users}_run{number}.json", saved)
            if mishap == "cut short":
                path.write_text(path.read_text()[:-20])
            elif mishap == "copied":
                put(path.with_name(f"{path.stem} (1).json"), saved)
            elif mishap == "printed too":
                put(path.with_suffix(".txt"), printed(saved))
            (damaged if mishap in MISHAPS[:3] else groups.setdefault((mns, users), set())).add(str(path))
    return {frozenset(paths) for paths in groups.values()}, damaged


def about_runs(findings):
    renamed = {"damaged_file": "unreadable_file"}
    return {(code, f.path) for f in findings if (code := renamed.get(f.code, f.code)) in OF_A_RUN}


@pytest.mark.parametrize("seed", range(12))
def test_the_commands_agree_on_runs_findings_groups_and_winner(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    groups, damaged = random_sweep(random.Random(seed))
    runs, slo = frozenset().union(*groups), {"ttft_p99": 500} if seed % 2 else None
    ingested = ingest_files("sweep", "store")
    assert {run.path for run in ingested.runs} == runs
    assert {file.path for file in ingested.files if file.status == "rejected"} == damaged
    findings, winners = about_runs(ingested.findings), set()
    assert {path for code, path in findings if code != "high_failure_rate"} == damaged

    for source in ("sweep", "store"):
        compared = compare_runs(paths=source, slo=slo)
        assert {frozenset(group.paths) for group in compared.groups} == groups
        assert ({gap.path for gap in compared.gaps}, about_runs(compared.findings)) == (damaged, findings)
        winners.add(next((frozenset(group.paths) for group in compared.groups if group.best), None))

        audited = audit_regime(source, slo=slo)
        by_config = {
            config.config_id: frozenset(run.result_path for run in audited.runs if run.config_id == config.config_id)
            for config in audited.runs
        }
        assert (set(by_config.values()), about_runs(audited.findings)) == (groups, findings)
        assert audited.exit_code == bool(damaged)
        if not damaged:  # for which it names none
            winners.add(by_config.get(audited.best_config and audited.best_config.config_id))

        with start(None) as runner:
            inputs = load_inputs(runner, source, Options(), {}, found := Findings())
        assert ({run.path for run in inputs.sources}, about_runs(found.listed())) == (runs, findings)
    (winner,) = winners
    assert not any(("high_failure_rate", path) in findings for path in winner or ())
