import json
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import pytest

import inferaudit
from inferaudit.samples.attempts import write_attempts
from inferaudit.samples.workspace import write_samples
from tests.predict.known_server import result


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    write_samples(folder := tmp_path_factory.mktemp("samples"))
    for path in folder.glob("sweep/**/*"):  # the results alone are enough, and quicker
        if path.is_file() and path.name != "run=0.json":
            path.unlink()
    write_attempts(folder / "attempts/synthetic.jsonl", 20)
    texts = {
        "logs/server.log": (folder / "server.log").read_text(),
        "books/a.txt": "Some text.\n",
        "model/config.json": "{}",
        "methods.csv": "id,label\nZ1,Another method\n",
        "results.jsonl": json.dumps(json.loads(min(folder.glob("sweep/*/run=0.json")).read_text())) + "\n",
        "measured/run.json": json.dumps(result(4.0, requests=4)) + "\n",
        "trace.jsonl": '{"timestamp": 0, "input_length": 1, "output_length": 1, "hash_ids": [0]}\n',
    }
    with chdir(folder):
        for name, text in texts.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text)
        inferaudit.ingest_files("sweep", "store")
        Path("saved.json").write_text(inferaudit.verify_bank("embeddings").model_dump_json())
    return folder


@pytest.fixture(autouse=True)
def workspace(samples, tmp_path, monkeypatch):
    """Each test runs in its own copy of the samples, and must leave no temporary file."""
    monkeypatch.chdir(shutil.copytree(samples, tmp_path / "work"))
    monkeypatch.setattr("inferaudit.replay.scan.require_extra", lambda: None)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield
    assert list(scratch.iterdir()) == []
    assert list(Path().rglob("*.partial")) == []
    shutil.rmtree(tmp_path / "work")
