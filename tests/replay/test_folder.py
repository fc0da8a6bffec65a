import json
import os
import random
import re
import shutil
import subprocess
import sys

import pytest

pytest.importorskip("torch")

from inferaudit import InputError
from inferaudit.replay.folder import stems
from inferaudit.runtime import storage
from inferaudit.runtime.execute.cluster.actors import placement
from tests.replay.tiny import tiny_model

# The real command, which stops for good after the first chunk of its third file.
STALLING = """
import itertools, signal, sys
from inferaudit.cli.app import main
from inferaudit.replay.engine import Replayer

sound, calls = Replayer.replay, itertools.count(1)

def stalling(self, tokens, **options):
    third = next(calls) == 3
    for chunk in sound(self, tokens, **options):
        yield chunk
        if third:
            print("stalled", file=sys.__stdout__, flush=True)
            signal.pause()

Replayer.replay = stalling
main(sys.argv[1:])
"""
# Prints which process built the object that served each item. One item ends its worker, once.
LOSING = """
import os, sys
from inferaudit import Execution, InputError
from inferaudit.runtime.execute.cluster.actors import actor_pool, start_for_actors

marker = sys.argv[1]

def work(builder, item):
    if item == "refused":
        raise InputError("refused")
    if item == "fatal" and not os.path.exists(marker):
        os.mkdir(marker)
        os._exit(1)
    return builder

with start_for_actors(Execution("local")) as runner, actor_pool(runner, os.getpid, workers=1, most=3) as pool:
    builders = dict(pool.map(work, ["first", "second", "fatal", "last"]))
    try:
        list(pool.map(work, ["refused"]))
    except InputError as error:
        refusal = error
print(os.getpid(), *builders.values(), refusal)
"""


def text(seed, size=200):
    return "".join(random.Random(seed).choices("abcdefgh ", k=size))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def command(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").mkdir()
    for name in "abcd":
        (tmp_path / f"docs/{name}.txt").write_text(text(name))
    return ["replay", model, "--draft", model, "--corpus", "docs", "--chunk", 50, "--dump", "o", "--hidden-dump", "o"]


def statuses(ended):
    return [document["status"] for document in json.loads(ended.out)["documents"]]


def without_timing(content):
    return re.sub(rb'"draft_cost":[^,]+,', b"", content)


def contents(folder):
    return {path.name: without_timing(path.read_bytes()) for path in folder.glob("[!.]*")}


def test_hidden_dumps_need_no_drafter_and_pass_bank(cli, command, model, tmp_path):
    for name, size in {"a.md": 64, "short.txt": 63, ".notes": 100}.items():
        (tmp_path / "docs" / name).write_text(text(name, size))
    for _ in range(2):  # the second run finds its outputs among the documents
        ended = cli("replay", model, "--corpus", "docs", "--hidden-dump", "docs")
        assert (ended.code, ended.out.splitlines()[-1]) == (0, "DIR-EXTRACT-DONE")
    assert "6 files, 5 already finished" in ended.out
    written = sorted(path.stem for path in (tmp_path / "docs").glob("*.hiddens"))
    assert written == ["a.md", "a.txt", "b", "c", "d"]
    assert json.loads((tmp_path / "docs/b.hiddens.meta.json").read_text())["made_with"]["max_tokens"] == 65_536
    assert cli("bank", "docs").code == 0
    os.truncate(tmp_path / "docs/b.hiddens", 1000)
    assert cli("bank", "docs").code == 1


def test_a_folder_of_short_files_is_not_called_replayed(cli, command, tmp_path):
    for path in (tmp_path / "docs").iterdir():
        path.write_text("abc")
    assert "Next step: Give longer documents." in cli(*command).err


def test_stems_stay_apart():
    names = ["a.txt", "A.md", "a.txt.bak", "b.txt.gz", "in/b.txt"]
    assert stems(names) == ["a.txt", "A.md", "a.txt.bak", "b", "in/b"]


def test_a_killed_run_resumes_without_redoing_finished_files(cli, command, tmp_path):
    with subprocess.Popen([sys.executable, "-c", STALLING, *map(str, command)], stdout=subprocess.PIPE) as child:
        try:
            assert b"stalled\n" in child.stdout
        finally:
            child.kill()
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "o").glob("[!.]*")}
    assert sorted(path.name[0] for path in before) == list("aaaabbbb")
    command += ["--draft-cost", 0.1]  # the measured cost varies from run to run
    ended = cli(*command, "--json")
    assert (ended.code, statuses(ended)) == (0, ["reused", "reused", "replayed", "replayed"])
    assert {path: path.stat().st_mtime_ns for path in before} == before
    assert cli("bank", "o").code == 0
    whole = cli(*command, "--dump", "whole", "--hidden-dump", "whole", "--json")
    assert contents(tmp_path / "o") == contents(tmp_path / "whole")
    assert json.loads(ended.out)["acceptance"]["buckets"] == json.loads(whole.out)["acceptance"]["buckets"]
    assert cli("acceptance", "o").code == 0


def test_cut_outputs_and_changed_files_are_redone(cli, command, tmp_path):
    cli(*command)
    os.truncate(tmp_path / "o/a.hiddens", 1000)
    os.truncate(tmp_path / "o/b.drafts.jsonl", (tmp_path / "o/b.drafts.jsonl").read_text().index("\n") + 1)
    (tmp_path / "docs/c.txt").write_text(text("other"))
    ended = cli(*command, "--json")
    assert statuses(ended) == ["replayed", "replayed", "replayed", "reused"] and "changed_file" in ended.err
    assert statuses(cli(*command, "--gate", "--json")) == ["replayed"] * 4
    (tmp_path / "docs/d.txt").unlink()
    ended = cli(*command, "--gate", "--json")
    assert statuses(ended) == ["reused"] * 3 and "d.hiddens: warning" in ended.err


def test_outputs_of_other_settings_are_neither_reused_nor_lost(cli, command, tmp_path):
    cli(*command)
    before = contents(tmp_path / "o")
    ended = cli(*command, "--k", 2)
    assert ended.code == 2 and "made with k 4, not 2" in ended.err
    assert contents(tmp_path / "o") == before


@pytest.mark.parametrize("role", ["model", "drafter"])
def test_a_resume_notices_changed_weights(cli, command, model, tmp_path, role):
    command[1], command[3] = (shutil.copytree(model, tmp_path / name) for name in ("model", "drafter"))
    cli(*command)
    before = contents(tmp_path / "o")
    tiny_model(tmp_path / role, seed=0)  # saved again, but the same
    assert statuses(cli(*command, "--json")) == ["reused"] * 4
    tiny_model(tmp_path / role, seed=1)
    ended = cli(*command)
    assert ended.code == 2 and f"other weights: the {role} has changed" in ended.err
    assert contents(tmp_path / "o") == before


def test_released_dumps_are_not_mixed_with_verified_ones(cli, command, tmp_path):
    cli(*command, "--no-verify")
    released = {"model", "draft", "k", "stride", "chunk", "max_tokens", "dtype"}
    for path in (tmp_path / "o").glob("*.meta.json"):
        sidecar = json.loads(path.read_text())
        del sidecar["weights_sha256"]
        sidecar["made_with"] = {key: value for key, value in sidecar["made_with"].items() if key in released}
        path.write_text(json.dumps(sidecar))
    ended = cli(*command, "--no-verify", "--json")
    assert statuses(ended) == ["reused"] * 4 and "unknown_weights" in ended.err
    assert "made with temperature 0" in cli(*command, "--temperature", 1).err
    ended = cli(*command, "--json")
    assert statuses(ended) == ["replayed"] * 4 and "unverified_dump" in ended.err
    assert all('"accepted":4' in path.read_text() for path in (tmp_path / "o").glob("*.jsonl"))
    assert "made with verify True, not False" in cli(*command, "--no-verify").err


def test_an_unreadable_file_does_not_cost_the_rest(cli, command, tmp_path):
    (tmp_path / "docs/b.txt").write_bytes(b"line\n\xff" * 50)
    ended = cli(*command)
    assert ended.code == 1 and "docs/b.txt:2: error: not UTF-8" in ended.err
    assert "DIR-EXTRACT-DONE" not in ended.out and "ctx-bucket" not in ended.out
    assert sorted(path.stem for path in (tmp_path / "o").glob("*.hiddens")) == ["a", "c", "d"]


def test_a_folder_on_s3(cli, command, s3, tmp_path):
    for path in (tmp_path / "docs").iterdir():
        storage.write(f"{s3.url}/docs/{path.name}", [path.read_bytes()])
    places = ["--corpus", f"{s3.url}/docs", "--dump", f"{s3.url}/o", "--hidden-dump", f"{s3.url}/o", "--json"]
    assert statuses(cli(*command, *places)) == ["replayed"] * 4
    assert statuses(cli(*command, *places)) == ["reused"] * 4
    cli(*command)
    stored = {file.name: without_timing(storage.head(file, file.size)) for file in storage.list_files(f"{s3.url}/o")}
    assert stored == contents(tmp_path / "o")


@pytest.mark.slow
def test_ray_actors_write_the_same_files(cli, command, tmp_path):
    arguments = [sys.executable, "-m", "inferaudit", *map(str, command), "--ray", "local", "--workers", "2"]
    ended = subprocess.run(arguments, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout.splitlines()[-1:]) == (0, ["DIR-EXTRACT-DONE"]), ended.stderr
    again = subprocess.run([*arguments, "--json"], capture_output=True, text=True)
    assert [document["status"] for document in json.loads(again.stdout)["documents"]] == ["reused"] * 4
    cli(*command, "--dump", "here", "--hidden-dump", "here")
    assert cli("bank", "o").code == 0
    # Rounding in the hidden states may depend on the number of threads.
    on_ray, here = contents(tmp_path / "o"), contents(tmp_path / "here")
    assert on_ray.keys() == here.keys()
    assert all(on_ray[name] == here[name] for name in here if not name.endswith(".hiddens"))


@pytest.mark.slow
def test_a_lost_actor_is_built_again_and_its_item_retried(tmp_path):
    ended = subprocess.run([sys.executable, "-c", LOSING, tmp_path / "lost"], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    driver, first, second, retried, last, refusal = ended.stdout.splitlines()[-1].split()
    assert driver != first == second != retried == last
    assert refusal == "refused"


def test_actors_follow_gpus_or_nodes():
    nodes = [{}, {"CPU": 8.0}, {"CPU": 16.0, "GPU": 4.0}]
    assert placement(nodes, None, 100, gpu=True) == (4, 1)
    assert placement(nodes, None, 100, gpu=False) == (2, 8)
    assert placement(nodes, 8, 4, gpu=False) == (4, 4)
    with pytest.raises(InputError, match="no GPU"):
        placement(nodes[:2], None, 100, gpu=True)
