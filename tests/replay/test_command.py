import json
import random
from dataclasses import replace
from pathlib import Path

import pytest

pytest.importorskip("torch")

from inferaudit.replay.engine import Replayer, load
from tests.replay.tiny import ALPHABET, HIDDEN, tiny_model, tiny_mtp_model

TEXT = "".join(random.Random(0).choices("abcdefgh \n", k=600))


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return tiny_model(folder / "model", 0, max_position_embeddings=1024), tiny_model(folder / "draft", 1)


@pytest.fixture
def replay(cli, pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "book.txt").write_text(TEXT)
    return lambda *flags: cli("replay", pair[0], "--draft", pair[1], "--corpus", "book.txt", *flags)


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def plant(monkeypatch, fault):
    """`fault` rewrites each chunk after the first."""
    sound = Replayer.replay

    def faulty(self, tokens, **options):
        for index, chunk in enumerate(sound(self, tokens, **options)):
            yield fault(chunk) if index else chunk

    monkeypatch.setattr(Replayer, "replay", faulty)


def test_log_dump_and_hidden_dump(replay, cli, pair, tmp_path):
    ended = replay("--dump", "d.jsonl", "--hidden-dump", "h.bin", "--gate", "--chunk", 100, "--output", "r.json")
    lines = ended.out.splitlines()
    assert (ended.code, lines[0]) == (0, "corpus: 600 chars -> 600 tokens | K=4 stride=16 chunk=100 full_prec=false")
    assert lines[1] == f"hdump: 600 x {HIDDEN} bf16 -> h.bin"
    assert lines[2].startswith("replay: 37 eval positions in ")
    assert lines[3] == "[gate] PASS: bg exact; draft slot noise floor 0/148=0.0000 (chunk=100 vs 64)"
    assert lines[4:7] == cli("acceptance", "d.jsonl").out.splitlines()[:3]
    assert lines[7:] == ["wrote 37 rows -> d.jsonl"]
    assert "verified at 37 positions" in ended.err and "was measured" in ended.err
    assert ended.err.splitlines()[-1].startswith("Next step: Draft")

    engine = load(str(pair[0]), str(pair[1]), dtype=None, device=None, need_drafter=True)
    [whole] = engine.replay(engine.tokenize(TEXT), k=4, stride=16, chunk=600, drafts=True, hiddens=False)
    meta = json.loads((tmp_path / "h.bin.meta.json").read_text())
    assert (meta["n_tokens"], meta["n_embd"], meta["dtype"], meta["bg"]) == (600, HIDDEN, "bf16", [0, *whole.greedy])
    assert [(row["pos"], row["drafts"], row["targets"]) for row in rows(tmp_path / "d.jsonl")] == [
        (pos, whole.drafts[pos], whole.greedy[pos : pos + 4]) for pos in range(16, 597, 16)
    ]
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["complete"] and [bucket["n"] for bucket in report["acceptance"]["buckets"]] == [31, 6]

    assert cli("bank", "h.bin").code == 0
    (tmp_path / "h.bin").write_bytes((tmp_path / "h.bin").read_bytes()[:-100])
    assert cli("bank", "h.bin").code == 1


@pytest.mark.parametrize("chunk", [512, 64])
@pytest.mark.parametrize(
    "fault",
    [
        lambda chunk: replace(chunk, greedy=[chunk.greedy[1], *chunk.greedy[1:]]),
        lambda chunk: replace(chunk, greedy=chunk.greedy[1:]),
        lambda chunk: replace(chunk, drafts={pos + 1: chain for pos, chain in chunk.drafts.items()}),
    ],
    ids=["first pick from the next position", "pick lost", "positions shifted"],
)
def test_an_off_by_one_at_a_chunk_boundary_fails_the_gate(replay, monkeypatch, tmp_path, fault, chunk):
    plant(monkeypatch, fault)
    ended = replay("--gate", "--chunk", chunk, "--dump", "d.jsonl", "--hidden-dump", "h.bin")
    assert ended.code == 3
    assert ended.out.splitlines()[-1].startswith("[gate] FAIL")
    assert [path.name for path in tmp_path.iterdir()] == ["book.txt"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_failed_gate_suggests_float32_in_16_bit_types(replay, monkeypatch, dtype):
    plant(monkeypatch, lambda chunk: replace(chunk, greedy=chunk.greedy[::-1]))
    ended = replay("--gate", "--dtype", dtype, "--max-tokens", 100)
    assert (ended.code, "--dtype float32" in ended.err) == (3, dtype != "float32")


def test_verification_only_adds_to_the_dump(replay, tmp_path):
    replay("--dump", "plain", "--no-verify")
    replay("--dump", "verified")
    replay("--dump", "sampled", "--temperature", 0.8)
    plain = rows(tmp_path / "plain")
    assert list(plain[0]) == ["pos", "drafts", "targets", "hits"]
    for name, added in {"verified": ["accepted"], "sampled": ["accepted", "accept_probs"]}.items():
        for before, after in zip(plain, rows(tmp_path / name), strict=True):
            assert after == before | {key: after[key] for key in added}


@pytest.mark.parametrize("flags", [[], ["--temperature", 1], ["--k", 64, "--stride", 200]])
def test_a_self_draft_gives_k_plus_one_tokens_a_round(replay, pair, flags):
    report = json.loads(replay("--draft", pair[0], "--json", "--draft-cost", 0.1, *flags).out)
    k, acceptance = report["settings"]["k"], report["acceptance"]
    assert acceptance["overall"]["speedup"][-1] == pytest.approx((k + 1) / (1 + 0.1 * k), rel=1e-3)
    assert (acceptance["recommended_drafts"], acceptance["draft_cost_source"]) == (k, "given")


def test_the_measured_draft_cost_is_saved_and_is_the_default(replay, cli, tmp_path):
    report = json.loads(replay("--dump", "d.jsonl", "--json").out)
    sidecar = json.loads((tmp_path / "d.jsonl.meta.json").read_text())
    assert sidecar["draft_cost"] > 0 and sidecar["draft_cost_device"] == "cpu"
    for acceptance in (report["acceptance"], json.loads(cli("acceptance", "d.jsonl", "--json").out)):
        assert (acceptance["draft_cost"], acceptance["draft_cost_source"]) == (sidecar["draft_cost"], "measured")


def test_the_ngram_drafter(replay, tmp_path):
    (tmp_path / "book.txt").write_text("0123456789abcdefghij" * 5)
    ended = replay("--draft", "ngram", "--dump", "d.jsonl", "--json", "--gate")
    assert (ended.code, json.loads(ended.out)["documents"][0]["drafter"]) == (0, "n-gram")
    first, second, *_ = rows(tmp_path / "d.jsonl")
    assert (first["drafts"], first["accepted"]) == ([-1] * 4, 0)
    assert second["drafts"] == [ALPHABET.index(letter) for letter in "defg"]


def test_an_eagle3_head_is_refused_by_name(replay, tmp_path):
    (tmp_path / "head").mkdir()
    config = {"architectures": ["Eagle3Speculator"], "speculators_model_type": "eagle3"}
    (tmp_path / "head/config.json").write_text(json.dumps(config))
    ended = replay("--draft", "head")
    assert ended.code == 2 and "head is an EAGLE-3 head in the speculators format" in ended.err


def test_drafts_that_differ_are_only_the_noise_floor(replay, monkeypatch):
    plant(monkeypatch, lambda c: replace(c, drafts={p: [*d[:3], d[3] + 1] for p, d in c.drafts.items()}))
    ended = replay("--gate", "--json")
    gate = json.loads(ended.out)["documents"][0]["gate"]
    assert (ended.code, gate["slots_diff"], gate["slots_all"]) == (0, 28, 148)  # positions 64 to 496


def test_variables_set_the_options_and_flags_win(cli, pair, tmp_path, monkeypatch):
    (tmp_path / "book.txt").write_text(TEXT)
    values = {"K": 2, "STRIDE": 8, "CHUNK": 300, "T": 60, "GATE": 1, "DUMP": tmp_path / "d", "HDUMP": tmp_path / "h"}
    for name, value in values.items():
        monkeypatch.setenv(f"MEMRA_REPLAY_{name}", str(value))
    monkeypatch.setenv("MEMRA_PROMPT_FILE", str(tmp_path / "book.txt"))
    monkeypatch.setenv("MEMRA_FULL_PREC", "1")
    out = cli("replay", pair[0], "--draft", pair[1]).out
    assert out.startswith("corpus: 600 chars -> 60 tokens | K=2 stride=8 chunk=300 full_prec=true\n")
    assert "[gate] PASS" in out and len(rows(tmp_path / "d")) == 7 and (tmp_path / "h").exists()
    out = cli("replay", pair[0], "--draft", pair[1], "--k", 3, "--max-tokens", 0, "--dtype", "fp32", "--no-gate").out
    assert out.startswith("corpus: 600 chars -> 600 tokens | K=3 stride=8 chunk=300 full_prec=false\n")
    assert "[gate]" not in out


def test_a_long_corpus_is_cut_with_a_warning(replay, tmp_path):
    (tmp_path / "book.txt").write_text(TEXT * 50)
    ended = replay("--stride", 200)
    assert ended.code == 0 and "30000 chars -> 1024 tokens" in ended.out and "cut_to_context" in ended.err
    assert "wrote" not in ended.out
    assert "cut_to_context" not in replay("--stride", 200, "--max-tokens", 1000).err


def test_a_bom_and_crlf_change_nothing(replay, tmp_path):
    replay("--dump", "clean.jsonl")
    (tmp_path / "book.txt").write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    replay("--dump", "saved.jsonl")
    assert rows(tmp_path / "saved.jsonl") == rows(tmp_path / "clean.jsonl")


def test_the_drafter_is_the_mtp_head_or_must_be_named(cli, pair, tmp_path):
    (tmp_path / "book.txt").write_text(TEXT[:100])
    ended = cli("replay", tiny_mtp_model(tmp_path / "mtp"), "--corpus", tmp_path / "book.txt", "--json")
    assert (ended.code, json.loads(ended.out)["documents"][0]["drafter"]) == (0, "MTP head")
    ended = cli("replay", pair[0], "--corpus", tmp_path / "book.txt")
    assert ended.code == 2 and "--draft" in ended.err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--dump", "book.txt"], "replace the input"),
        (["--dump", "x", "--hidden-dump", "x"], "same place"),
        (["--dump", "x", "--output", "x"], "same place"),
        (["--dump", "x.gz"], "uncompressed"),
        (["--dump", "book.txt/x"], "book.txt"),
        (["--temperature", -1], "temperature"),
        (["--temperature", 1, "--no-verify"], "--no-verify"),
        (["--prompt-lookup-max", 3], "need --draft ngram"),
        (["--draft", "ngram", "--prompt-lookup-min", 4, "--prompt-lookup-max", 3], "must not exceed"),
        (["--draft-cost", -1], "--draft-cost"),
        (["--k", 0], "k should be"),
        (["--max-tokens", 10], "at least 20"),
        (["--stride", 1000], "too few"),
        (["--corpus", "absent.txt"], "no such file"),
        (["--corpus", "."], "--hidden-dump DIR"),
        (["--ray", "local", "--device", "cuda"], "no GPUs"),
    ],
)
def test_unusable_requests_are_refused_before_the_pass(replay, tmp_path, flags, cause):
    ended = replay(*flags)
    assert (ended.code, ended.out) == (2, "") and cause in ended.err
    assert (tmp_path / "book.txt").read_text() == TEXT


def test_verbose_adds_the_answer_after_the_log_and_the_page_names_the_model(replay, pair):
    out = replay("--draft", pair[1], "--verbose", "--html", "r.html").out
    assert out.startswith("corpus: ") and out.index("ctx-bucket") < out.index("Acceptance by slot")
    assert f"&middot; {pair[0]}" in Path("r.html").read_text()
