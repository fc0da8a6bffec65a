import json
import shutil
from importlib.resources import files
from pathlib import Path

import pytest

from inferaudit import audit_regime
from inferaudit.runtime.execute.execution import Execution
from inferaudit.samples import sweep
from tests.regime.stock_sweep import RESULTS, STREAM


class Pilot:
    """A sweep in ./sweep, with ways to edit it. Lines count from 1, as findings do."""

    MANIFEST = "sweep/manifest.json"
    STREAM = "sweep/sessions/a_base/opprof/steps.jsonl"
    SIDECAR = STREAM + ".footer.json"
    RESULT = "sweep/sessions/a_base/rep2/result.json"
    REQUESTS = "sweep/sessions/a_base/rep2/requests.jsonl"

    def audit(self, gates=None, **execution):
        report = audit_regime("sweep", gates=gates, execution=Execution(**execution))
        return json.loads(report.model_dump_json(by_alias=True))

    def lines(self, path):
        return Path(path).read_text().splitlines(keepends=True)

    def splice(self, path, first, last, *new):
        lines = self.lines(path)
        lines[first - 1 : last] = new
        Path(path).write_text("".join(lines))

    def edit_line(self, path, line, changes):
        self.splice(path, line, line, json.dumps(_changed(json.loads(self.lines(path)[line - 1]), changes)) + "\n")

    def edit(self, path, changes):
        Path(path).write_text(json.dumps(_changed(json.loads(Path(path).read_text()), changes), indent=1))


def _changed(value, changes):
    """Keys are dotted. `...` removes one, and a function maps its old value."""
    for dotted, new in changes.items():
        *parents, key = (int(part) if part.isdigit() else part for part in dotted.split("."))
        holder = value
        for parent in parents:
            holder = holder[parent]
        if new is ...:
            del holder[key]
        else:
            holder[key] = new(holder[key]) if callable(new) else new
    return value


@pytest.fixture(scope="session")
def pilot_original(tmp_path_factory):
    """Three configs by two repetitions: the least that has a regime, and a gap between windows."""
    root = tmp_path_factory.mktemp("pilot") / "sweep"
    sweep.main([str(root), "--duration", "3", "--rate", "30"])
    manifest = json.loads((root / "manifest.json").read_text())
    del manifest["regimes"]["B"], manifest["configs"][3:], manifest["repetitions"]["3"]
    (root / "manifest.json").write_text(json.dumps(manifest, indent=1))
    for unused in [*root.glob("sessions/b_*"), *root.glob("sessions/[as]*/rep3")]:
        shutil.rmtree(unused)
    return root


@pytest.fixture(scope="session")
def pilot_report(pilot_original):
    """What the untouched sweep gives."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(pilot_original.parent)
        report = Pilot().audit()
    assert report["findings"] == []
    return report


@pytest.fixture
def pilot(pilot_original, tmp_path, monkeypatch):
    shutil.copytree(pilot_original, tmp_path / "sweep")
    monkeypatch.chdir(tmp_path)
    return Pilot()


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """A sweep that a real vLLM server and client wrote, without `itls` and `generated_texts`. Do not change it."""
    folder = tmp_path_factory.mktemp("sample")
    shutil.unpack_archive(files("inferaudit.samples") / "vllm-sweep.tar.xz", folder, filter="data")
    return folder / "vllm-sweep"


@pytest.fixture
def root(sample, tmp_path):
    """A copy of one server of the real sweep, and its three runs."""
    shutil.copytree(sample / RESULTS, tmp_path / RESULTS)
    (tmp_path / "steps").mkdir()
    shutil.copy(sample / STREAM, tmp_path / STREAM)
    return tmp_path
