import json

import pytest

from inferaudit.replay.chat import Conversation
from tests.replay.test_engine import load
from tests.replay.tiny import tiny_model

TEMPLATE = "{% for m in messages %}<{{ m.role[0] }}>{{ m.content | trim }}</>{% endfor %}"
TURNS = [("user", "q" * 20), ("assistant", "a" * 30), ("user", "a" * 30), ("assistant", " " + "b" * 20)]
OPENAI = {"messages": [{"role": role, "content": text} for role, text in TURNS]}
SHAREGPT = {"conversations": [{"from": "human" if role == "user" else "GPT", "value": text} for role, text in TURNS]}
PARTS = {"messages": [{"role": role, "content": [{"type": "text", "text": text}]} for role, text in TURNS]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tiny_model(tmp_path_factory.mktemp("model"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@pytest.fixture
def replay(cli, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(records, *flags):
        lines = (record if isinstance(record, str) else json.dumps(record) for record in records)
        (tmp_path / "chats.jsonl").write_bytes("\r\n\r\n".join(lines).encode("utf-8-sig"))
        return cli("replay", model, "--draft", model, "--corpus", "chats.jsonl", "--stride", 8, "--json", *flags)

    return run


def statuses(ended):
    return [(document["line"], document["status"]) for document in json.loads(ended.out)["documents"]]


def test_only_the_assistants_turns_are_scored(replay, cli, tmp_path):
    records = [OPENAI, SHAREGPT, PARTS, {"messages": OPENAI["messages"][:1]}]
    ended = replay(records, "--dump", "o", "--gate", "--chunk", 30)
    assert (ended.code, statuses(ended)) == (0, [(1, "replayed"), (3, "replayed"), (5, "replayed"), (7, "skipped")])
    [dump] = {(tmp_path / f"o/00000{number}.drafts.jsonl").read_text() for number in (1, 2, 3)}
    # One token a byte: the assistant's turns are 29 to 58 and 101 to 120, and a chain of 4 must fit.
    scored = [(row["pos"], row.get("skipped")) for row in map(json.loads, dump.splitlines())]
    assert scored == [(32, 3), (40, None), (48, None), (104, 6), (112, None)]
    assert json.loads(cli("acceptance", "o/000001.drafts.jsonl", "--json").out)["findings"] == []
    assert statuses(replay([*records[:3], OPENAI], "--dump", "o", "--chunk", 30))[2:] == [
        (5, "reused"),
        (7, "replayed"),
    ]


def test_a_chat_file_needs_no_dump_and_may_lie_in_a_folder(replay, tmp_path):
    shorter = {"messages": OPENAI["messages"][:2]}
    assert json.loads(replay([OPENAI, shorter]).out)["acceptance"]["overall"]["n"] == 5 + 3
    assert statuses(replay([OPENAI], "--corpus", ".", "--dump", "o")) == [(1, "replayed")]
    assert (tmp_path / "o/chats/000001.drafts.jsonl").exists()


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ('{"messages": [', "not valid JSON"),
        ({"text": "plain"}, "no list of turns"),
        ({"messages": ["hello"]}, 'turn 1 has no "role"'),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "turn 1 holds something other than"),
    ],
)
def test_a_bad_line_is_named_and_does_not_cost_the_rest(replay, record, cause):
    ended = replay([record, OPENAI])
    assert (ended.code, statuses(ended)) == (1, [(1, "unreadable"), (3, "replayed")])
    assert f"chats.jsonl:1: error: {cause}" in ended.err


def test_a_model_without_a_template_is_refused(replay, cli, tmp_path):
    replay([OPENAI])
    ended = cli("replay", tiny_model(tmp_path / "base"), "--draft", "ngram", "--corpus", "chats.jsonl")
    assert ended.code == 2 and "has no chat template" in ended.err


def test_other_json_lines_are_plain_text(replay):
    assert statuses(replay([{"text": "a" * 50}])) == [(None, "replayed")]


@pytest.mark.slow
def test_a_real_template():
    loaded = load("HuggingFaceTB/SmolLM2-135M-Instruct", need_drafter=False)
    texts = ["Say: Hello there.", "Hello there.", "And in French?", "Bonjour à tous."]
    messages = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, texts, strict=True)]
    tokens, turns = loaded.tokenize_chat(Conversation("chats.jsonl", 1, json.dumps({"messages": messages})))
    assert [tokens[turn.start : turn.stop] for turn in turns] == [loaded.tokenize(text) for text in texts[1::2]]
