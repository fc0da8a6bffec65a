"""The headings, captions and commands around printed tables."""

import pytest

from inferaudit.results.formats.text import printed
from tests.results.documents import everything
from tests.results.test_formats import SGLANG_TABLE, table

T = table()
FLAGS = "--max-num-seqs 64 --tensor-parallel-size=2 --trust-remote-code"
CONTAINER = "services:\n a:\n  image: vllm/vllm-openai\n  ipc: host\n  restart: always\n"
SERVICE = """  vllm_{0}:
    image: vllm/vllm-openai:v0.11.0
    environment:
      - HF_TOKEN=MARKER
    command: >
      --model /data/org/m --port 8000
      --max-num-seqs {1} --tensor-parallel-size 2
    healthcheck:
      retries: 3
"""


def runs(text, name="t.txt"):
    return printed.read(name, text)


def limits(text, name="t.txt"):
    return [parsed.run.parameters.get("max_num_seqs") for parsed in runs(text, name)]


def titles(text, name="t.txt"):
    return [(parsed.described.get("heading"), parsed.described.get("caption")) for parsed in runs(text, name)]


@pytest.mark.parametrize(
    "command",
    [
        f"$ CUDA_VISIBLE_DEVICES=1 HF_TOKEN=MARKER vllm serve org/m {FLAGS} --api-key MARKER > log 2>&1 &",
        "vllm serve org/m \\\r\n  --trust_remote_code --port 1 \\\r\n  -tp 2 --max-num-seqs=64  # MARKER",
        f"python3 -m vllm.entrypoints.openai.api_server --host MARKER --model org/m {FLAGS}",
        f"We ran `vllm serve org/m {FLAGS}` twice.",
        f'bash -c "vllm serve {FLAGS} --model org/m"',
        f"docker run -e HF_TOKEN=MARKER -p 1:1 \\\n vllm/vllm-openai --model org/m {FLAGS}",
        "\n  - ".join([f"{CONTAINER}  command:", "--model", "org/m", *FLAGS.split()]),
    ],
)
def test_a_serve_command_is_the_same_however_it_is_written(command):
    (parsed,), (clean,) = runs(f"{command}\n{T}"), runs(f"vllm serve org/m {FLAGS}\n{T}")
    assert parsed.server_id == clean.server_id is not None
    assert (parsed.run.parameters["engine"], parsed.run.parameters["max_num_seqs"]) == ("vllm", 64)
    assert parsed.described == {"model": "org/m", "trust_remote_code": True}
    assert "MARKER" not in everything(parsed) + str(parsed.described)


def test_any_other_flag_or_variable_makes_another_server():
    commands = ["", "--odd-timeout 3", "--no-enable-prefix-caching", """--speculative-config '{\n"method": "ngram"}'"""]
    text = "".join(f"vllm serve org/m {flags}\n{T}" for flags in commands) + f"VLLM_USE_V1=0 vllm serve org/m\n{T}"
    found = runs(text)
    assert len({parsed.server_id for parsed in found}) == 5
    assert found[2].run.parameters["enable_prefix_caching"] is False
    assert (found[3].described["speculative_config.method"], found[4].described["vllm_use_v1"]) == ("ngram", 0)


def test_other_engines():
    text = f"python -m sglang.launch_server --model-path org/m --tp 4\n{SGLANG_TABLE}trtllm-serve org/m\n{T}"
    assert [(p.run.parameters["engine"], p.run.parameters.get("tp")) for p in runs(text)] == [
        ("sglang", 4),
        ("trtllm", None),
    ]


def test_a_sentence_or_a_shell_variable_states_nothing():
    assert runs(f"vllm serve was slower than in 2025\n{T}")[0].server_id is None
    (parsed,) = runs(f"vllm serve org/m --max-num-seqs $N\n{T}")
    assert (parsed.server_id, parsed.run.parameters.get("max_num_seqs")) == (None, None)


def test_commands_above_below_and_in_doubt():
    one, two = (f"vllm serve org/m --max-num-seqs {n}\n" for n in (1, 2))
    assert limits(one + T + T + two + T + one) == [1, 1, 2]
    assert limits(T + one + T + two) == [1, 2]
    assert limits(T + T + one + T + two) == [None] * 3
    assert limits(one + two + T) == [None]
    assert limits(f"## Best\n{one}## Stock\n{T}## Next\n{two}") == [None]
    assert limits(f"## A\n### Server\n{one}### Results\n{T}## B\n{T}") == [1, None]


def test_the_replicas_of_a_compose_file_and_the_client_below_a_table():
    client = "vllm bench serve --model org/m --dataset-name random --random-input-len 300 --num-prompts 150"
    (parsed,) = runs(f"{T}services:\n{SERVICE.format(0, 64)}{SERVICE.format(1, 64)}\n{client}\n")
    expected = {"max_num_seqs": 64, "replicas": 2, "gpus": 4, "dataset_name": "random", "random_input_len": 300}
    assert (parsed.run.model, parsed.described["image"]) == ("org/m", "vllm-openai:v0.11.0")
    assert parsed.run.parameters.items() >= expected.items()


@pytest.mark.parametrize("flag", ["--num-prompts 100", "--num-prompts 200", "--max-concurrency 4", "--input-len 4000"])
def test_a_client_command_that_the_table_contradicts_is_not_its_own(flag):
    assert runs(f"vllm bench serve --model org/m --dataset-name random {flag}\n{T}")[0].run.model is None


def test_headings_and_captions_in_markdown():
    text = (
        f"# Notes\n## **FP8**\nwarm\n```\n{T}```\n### Result\n```\n# long prompts\n{T}```\n## Stock\n```\n{T}{T}```\n"
    )
    assert titles(text, "t.md") == [
        ("Notes / FP8", "warm"),
        ("Notes / FP8 / Result", "long prompts"),
        *[("Notes / Stock", None)] * 2,
    ]


def test_an_outer_caption_holds_until_it_is_replaced():
    chatter = "Starting main benchmark run...\nTraffic request rate: inf\ntip: install gnuplot\n"
    text = "".join(f"=== {name} ===\nRunning c8...\n{chatter}{T}[10:00:01] Running c16\n{T}" for name in ("fp8", "awq"))
    assert titles(text) == [(name, f"Running c{users}") for name in ("fp8", "awq") for users in (8, 16)]
    drafted = T.replace("400.25\n", "400.25\n-----Speculative Decoding-----\nDrafts: 9\n")
    assert titles(chatter + drafted + T) == [(None, None)] * 2


def test_a_title_with_a_secret_is_a_digest():
    ((heading, caption),) = titles(f"## at http://MARKER:80\n# with sk-MARKER\n{T}")
    assert (heading[:9], caption[:9]) == ("redacted-", "redacted-")


def test_unlike_commands_in_a_row_are_no_evidence_that_later_tables_share_a_server():
    first, second = runs(f"vllm serve org/a\nvllm serve org/b\n{T}{T}")
    assert (first.server_id is None, second.server_id, "model" in first.described) == (False, None, False)


@pytest.mark.parametrize("command", ['["sleep 3600"]', "tail -f /dev/null", "/bin/sleep -- 9"])
def test_an_idle_container_is_no_server(command):
    assert runs(f"{CONTAINER}  command: {command}\n{T}")[0].server_id is None
