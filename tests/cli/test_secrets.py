"""Secrets in users' files reach no report, page, terminal or store."""

import hashlib
import json
import subprocess
from pathlib import Path

import polars as pl
import pytest

from inferaudit import compare_runs, ingest_files, read_store
from inferaudit.privacy.command_line import shown_command, variables_in
from inferaudit.redaction import without_credentials
from inferaudit.results.parameters import normalise
from inferaudit.sweeps import write_sweep
from inferaudit.telemetry.step_records import read_header

URL = "https://u:CANARY@models.example/m?sig=CANARY"
SECRETS = {
    "accessToken": "ghp_CANARY1",
    "db_pass": "CANARY2",
    "apiKey": "CANARY",
    "HF_TOKEN": "CANARY",
    "prompt_prefix": "Patient CANARY has flu",
    "label": "sk-CANARY",
    "tag": "CANARYx8Kq2Zr7Lm4Tw9",
    "password": 73197319,
    "pin": 73197319.0,
    "account_id": "73197319",
    "cache": 73197319,
    "max_num_loras": "CANARY",
    "extra": {"dbPass": "CANARY", "canary": True},
    "owners": ["CANARY", {"a": 73197319}],
    "sk-CANARY": 1,
    "total_sk_live_canary_tokens": 5,
}
FIGURES = {"duration": 2.0, "completed": 1, "request_throughput": 0.5, "output_throughput": 5.0}
VLLM = FIGURES | {"model_id": URL, "tokenizer_id": URL}
SGLANG = FIGURES | {"total_output_tokens_retokenized": 10, "server_info": {"model_path": URL, "dtype": "sk-CANARY"}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def write(result, name="a.json"):
    Path("in", name).write_text(json.dumps(result))


def stored_parameters():
    return [json.loads(text) for text in read_store("store")["parameters"]]


@pytest.mark.parametrize("result", [VLLM, SGLANG])
def test_no_output_holds_a_secret(cli, result):
    write(result | SECRETS)
    write(result | {"duration": 4.0, "request_throughput": 0.25, "output_throughput": 2.5}, "b.json")
    commands = ["regime --run-root in --html r.html", "ingest in --store store", "compare --store store --html c.html"]
    ended = [cli(*command.split(), *flags) for command in commands for flags in (["--json"], [])]
    assert {end.code for end in ended} == {0}
    texts = [end.out + end.err for end in ended] + [page.read_text() for page in Path().glob("*.html")]
    texts += [pl.read_parquet(file).write_json() for file in Path("store").rglob("*.parquet")]
    assert not [text for text in texts if "canary" in text.lower() or "73197319" in text]


def test_usual_settings_stay_readable():
    settings = {"tp": 4, "gpu": "8xH100-SXM5", "vllm_version": "0.9.2.dev12+g1a2b3c4d5", "commit": "9f1c2e7a" * 5}
    settings |= {"dataset": "sharegpt", "kv_cache_memory_bytes": 8 * 10**10, "max_model_len": "32k", "mystery": True}
    settings |= {"speculative_config.method": "eagle3", "cudagraph_capture_sizes": "1,2,4", "quantization": "awq"}
    assert normalise(settings) == settings
    assert normalise({"maxNumSeqs": 8, "gpuType": "l4"}) == {"maxnumseqs": 8, "gputype": "l4"}


def test_digests_group_runs():
    first, same, other = (normalise({"pin": value}) for value in (1234, "1234", 1235))
    assert first == same != other


def test_an_allowed_key_is_shown_and_replaces_the_stored_digest(cli):
    write(VLLM | {"teamName": "red team", "db_pass": "CANARY", "extra": {"owner": "ops"}})
    ingest_files("in", "store")
    assert stored_parameters()[0]["teamname"].startswith("redacted-")
    cli("ingest", "in", "--store", "store", "--allow-key", "teamName", "--allow-key", "extra")
    (stored,) = stored_parameters()
    assert (stored["teamname"], stored["extra.owner"], stored["db_pass"][:9]) == ("red team", "ops", "redacted-")
    assert "red team" in cli("compare", "--store", "store", "--by", "teamName").out
    assert "teamname=red team" in cli("regime", "--run-root", "in", "--allow-key", "teamName", "--json").out


def test_a_mapped_column_is_shown_unless_it_holds_a_credential():
    Path("t.csv").write_text(f"tok_s,note\n1,warm (second try)\n2,sk-CANARY\n3,{URL}\n")
    ingest_files("t.csv", "store", columns={"output_throughput": "tok_s", "note": "note"})
    assert sorted(run["note"][:9] for run in stored_parameters()) == ["redacted-", "redacted-", "warm (sec"]


def test_a_run_stored_before_the_allow_list_is_screened_and_groups_with_new_ones():
    metadata = {"db_pass": "CANARY", "pin": 73197319, "tp": 2}
    write(VLLM | metadata)
    ingest_files("in/a.json", "store", allow_keys=list(metadata))
    (commit,) = Path("store/commits").glob("*.parquet")
    pl.read_parquet(commit.read_bytes()).with_columns(pl.col("parser_version") * 0 + 1).write_parquet(commit)
    write(VLLM | metadata | {"output_throughput": 5.1}, "b.json")
    ingest_files("in/b.json", "store")
    report = compare_runs("store", by=list(metadata))
    assert (report.runs, len(report.groups)) == (2, 1)
    assert "CANARY" not in report.model_dump_json()


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        (URL, "https://models.example/m"),
        ("s3://key:a/b?c@bucket/m#x", "s3://bucket/m"),
        ("https://host:8443/m@v1?to=a@b", "https://host:8443/m@v1"),
        ("u:p@host/m?sig=1", "host/m"),
        ("org/model:Q4", "org/model:Q4"),
    ],
)
def test_a_url_loses_its_user_info_and_query(given, shown):
    assert without_credentials(given) == shown
    limits = dict.fromkeys(("mns", "mbbt", "effective_mns", "effective_mbbt"), 8)
    header = {"record_type": "header", "schema": "inferaudit-steps-v1", "model": given} | limits
    assert read_header("s.jsonl", json.dumps(header).encode()).model == shown


def test_no_output_confirms_a_guess_and_runs_still_group(cli):
    for n, password in enumerate(("Summer2026!", "Summer2026!", "other")):
        write(
            FIGURES | {"model_id": "m", "tokenizer_id": "m", "db_password": password, "date": f"2026010{n + 1}-120000"},
            f"{n}.json",
        )
    commands = ["ingest in --store store", "regime in --html r.html", "compare store --html c.html --csv c.csv"]
    ended = [cli(*command.split(), *flags) for command in commands for flags in (["--json"], [])]
    ended.append(cli("compare", "in", "--where", "db_password=wrong"))
    texts = [end.out + end.err for end in ended] + [Path(name).read_text() for name in ("r.html", "c.html", "c.csv")]
    assert hashlib.sha256(b"Summer2026!").hexdigest()[:8] not in "".join(texts)
    groups = compare_runs("store").groups
    assert sorted(group.repeats for group in groups) == [1, 2]
    assert [group.label for group in groups] == ["db_password=redacted-1", "db_password=redacted-2"]


def test_a_secret_in_a_label_is_hidden_like_one_in_a_column(cli):
    write(FIGURES | {"model_id": "m", "tokenizer_id": "m"})
    Path("labels.csv").write_text("path,gpu,db_pass,note,commit\na.json,L4,CANARY,CANARYx8Kq2Zr7Lm4Tw9,0f3c9a1b77de\n")
    ended = cli("ingest", "in", "--store", "store", "--labels", "labels.csv", "--label", f"source={URL}", "--json")
    [stored] = stored_parameters()
    assert "CANARY" not in ended.out + json.dumps(stored)
    assert (stored["gpu"], stored["commit"]) == ("L4", "0f3c9a1b77de")


def test_a_planned_sweep_takes_secrets_from_the_environment():
    kept = "--host 127.0.0.1 --port 8001 --speculative-config '{\"k\": 3}'"
    serve = f"HF_TOKEN=CANARY1 vllm serve org/m --api-key=CANARY2 {kept}"
    command = write_sweep("in", serve, "vllm bench serve --header Authorization=CANARY3", [{"max_num_seqs": 8}])
    assert ("CANARY" in command, variables_in(command)) == (False, ["HF_TOKEN", "API_KEY", "HEADER"])
    script = f'vllm() {{ printf "%s\\n" "$HF_TOKEN" "$5"; }}; {command}'
    environment = {"HF_TOKEN": "a", "API_KEY": "b c", "HEADER": "d"}
    printed = subprocess.run(["/bin/bash", "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert printed.stdout.splitlines() == [
        "a",
        f"vllm serve org/m --api-key='b c' {kept}",
    ]


def test_our_own_command_line_is_shown_without_secrets():
    words = ["compare", "in", "--label", "gpu=L4", "--label", "api_key=CANARY", "--prometheus", URL]
    assert shown_command([*words, "--serve-cmd", "vllm serve org/m --api-key CANARY"]) == (
        "compare in --label gpu=L4 --label api_key=redacted --prometheus https://models.example/m "
        "--serve-cmd 'vllm serve org/m --api-key redacted'"
    )


def test_a_signed_url_as_an_id_reaches_no_exported_row(cli):
    record = {"method_id": "A1", "task_family": "t", "status": "success", "task_scores": {"correct": 1}}
    lines = (record | {"question_id": "q", "document_id": f"{URL}{n}", "trial_id": f"t{n}"} for n in range(2))
    Path("in/a.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert cli("trials", "in", "--out", "rows", "--csv").code == 0
    exported = [file.read_bytes() for file in Path("rows").rglob("*.csv")]
    assert b"https://models.example/m?redacted" in b"".join(exported)
    assert b"CANARY" not in b"".join(exported)
