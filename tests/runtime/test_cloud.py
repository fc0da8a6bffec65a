"""Inputs at gs://, az://, hf:// and s3a://."""

import base64
import io
import json
import os
import sys

import numpy as np
import pytest

from inferaudit.errors import InputError, RunFailed
from inferaudit.runtime import storage
from inferaudit.runtime.storage import inputs, retries
from tests import cloud

SECRET = "c2VjcmV0c2VjcmV0"


@pytest.fixture(autouse=True)
def quiet(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("AZURE_", "GOOGLE_", "HF_"))]:
        monkeypatch.delenv(name)
    nowhere = f"http://127.0.0.1:{cloud.free_port()}"
    closed = {"HF_ENDPOINT": nowhere, "STORAGE_EMULATOR_HOST": nowhere, "HF_HOME": str(tmp_path)}
    for name, value in (cloud.QUIET | closed | {"INFERAUDIT_S3_RETRY_SECONDS": "0"}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def az(tmp_path_factory):
    if not (program := cloud.find_azurite()):
        missing = pytest.fail if os.environ.get("INFERAUDIT_REQUIRE_SERVICES") == "1" else pytest.skip
        missing("Azurite is not installed: run `make install-azure`")
    with cloud.azurite(program, tmp_path_factory.mktemp("azurite")) as server:
        yield server


@pytest.fixture(scope="module")
def gs(tmp_path_factory):
    with cloud.google_emulator(tmp_path_factory.mktemp("google")) as server:
        yield server


@pytest.fixture(scope="module")
def hf():
    with cloud.hub() as server:
        yield server


def use(server, monkeypatch):
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    return server


@pytest.fixture(params=["az", "gs", "hf"])
def store(request, monkeypatch, quiet):
    return use(request.getfixturevalue(request.param), monkeypatch)


def put_bank(store, folder, zero_row=False):
    for shard in range(3):
        rows = np.random.default_rng(shard).normal(size=(50, 16)).astype("float32")
        if zero_row and shard == 1:
            rows[7] = 0
        np.save(saved := io.BytesIO(), rows)
        store.put(f"{folder}/{shard}.npy", saved.getvalue())
    return f"{store.url}/{folder}"


def test_folders_and_globs_give_each_object_with_the_version_that_its_name_gives(store):
    names = ["runs/a.json", "runs/day=1/b c.npy", "runs/day=2/deep/d.json"]
    for name in [*names, "runs-old/e.json", "runs.json"]:
        store.put(name, name.encode())

    def found(pattern):
        return [match.file.path.removeprefix(f"{store.url}/") for match in inputs.expand(f"{store.url}/{pattern}")]

    assert found("runs") == found("runs/") == names
    assert found("runs/**/*.json") == [names[0], names[2]]
    assert found("runs/day=?/*.npy") == [names[1]]
    assert found("runs*/e.json") == ["runs-old/e.json"]
    assert storage.list_folders(f"{store.url}/runs") == ["day=1", "day=2"]
    assert storage.list_names(f"{store.url}/runs") == ["a.json"]
    for file in storage.list_files(f"{store.url}/runs"):
        assert file == storage.stat(file.path) and file.has_exact_version
        assert storage.read(file, 2, 7) == file.path.removeprefix(f"{store.url}/").encode()[2:7]
    with pytest.raises(InputError, match="no such file or folder"):
        found("run")


def test_an_object_that_is_replaced_at_the_same_size_is_noticed(store):
    store.put("one.json", b"first")
    file = storage.stat(f"{store.url}/one.json")
    assert storage.unchanged(file) and storage.read_range(file.uri, 3, 100) == b"st"
    store.put("one.json", b"other")
    assert not storage.unchanged(file)
    with pytest.raises(RunFailed, match="changed while"):
        storage.read(file, 0, 5)


def test_a_bank_is_scanned_and_its_work_is_reused(store, cli, tmp_path):
    bank = put_bank(store, "bank")
    assert cli("bank", bank, "--work-dir", tmp_path / "work").code == 0
    again = cli("bank", bank, "--work-dir", tmp_path / "work")
    assert again.code == 0 and "Reused" in again.out + again.err and "Reused 0" not in again.out + again.err
    put_bank(store, "bank", zero_row=True)
    assert cli("bank", bank, "--work-dir", tmp_path / "work").code == 1


def test_a_certificate_holds_until_a_shard_is_replaced(store, cli, tmp_path):
    bank, report = put_bank(store, "certified"), tmp_path / "report.json"
    before = retries.requests_sent()
    assert cli("bank", bank, "--output", report).code == 0
    assert retries.requests_sent() > before
    assert cli("bank", bank, "--check", report).code == 0
    put_bank(store, "certified", zero_row=True)
    assert cli("bank", bank, "--check", report).code == 1


def test_ray_workers_read_from_all_three(az, gs, hf, cli, monkeypatch, tmp_path):
    banks = [put_bank(use(server, monkeypatch), "on-ray", zero_row=True) for server in (az, gs, hf)]
    reports = []
    for options in ((), ("--ray", "local", "--workers", "1")):
        ended = cli("bank", *banks, "--output", tmp_path / "report.json", *options)
        assert ended.code == 1, ended.err
        reports.append(json.loads((tmp_path / "report.json").read_text()))
    assert reports[0]["findings"] == reports[1]["findings"]


def test_an_outage_is_exit_4(store, cli, monkeypatch):
    monkeypatch.setattr("azure.storage.blob._shared.policies_async.ExponentialRetry.get_backoff_time", lambda *_: 0)
    monkeypatch.setattr("gcsfs.retry.is_retriable", lambda _: False)
    for name, value in store.environment.items():
        monkeypatch.setenv(name, value.replace(f":{store.port}", f":{cloud.free_port()}"))
    ended = cli("bank", f"{store.url}/bank")
    assert ended.code == 4 and "Check the network" in ended.err and "Traceback" not in ended.err


def test_missing_or_wrong_credentials_say_what_to_set(az, hf, cli, monkeypatch):
    ended = cli("bank", "az://data/bank")
    assert ended.code == 2 and "AZURE_STORAGE_ACCOUNT_NAME" in ended.err
    wrong = az.environment["AZURE_STORAGE_CONNECTION_STRING"].replace(az.key, base64.b64encode(b"wrong").decode())
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", wrong)
    for path in ("az://data", "az://data/bank", "az://data/*.npy"):
        ended = cli("bank", path)
        assert ended.code == 2 and "access refused" in ended.err
    monkeypatch.setenv("HF_ENDPOINT", hf.environment["HF_ENDPOINT"])
    ended = cli("bank", f"{hf.url}/bank")
    assert ended.code == 2 and "HF_TOKEN" in ended.err
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", hf.environment["HF_ENDPOINT"])  # it answers 401
    ended = cli("bank", "gs://data/bank")
    assert ended.code == 2 and "gcloud auth" in ended.err and "Traceback" not in ended.err


def test_workers_get_the_credentials_of_only_the_stores_that_were_read(az, hf, monkeypatch):
    monkeypatch.setattr("inferaudit.runtime.storage.cloud._connected", set())
    use(az, monkeypatch), use(hf, monkeypatch)
    storage.stat(f"{hf.url}/absent")
    assert storage.cloud.worker_variables() == hf.environment


def test_a_lance_dataset_is_refused(hf, cli, monkeypatch):
    hf.put("a.lance/_versions/1.manifest", b"never read")
    ended = cli("bank", f"{use(hf, monkeypatch).url}/a.lance")
    assert ended.code == 2 and "only from local paths and s3://" in ended.err


def test_other_spellings_name_the_same_objects(az, hf, s3, cli, monkeypatch):
    for server in (az, hf, s3):
        put_bank(use(server, monkeypatch), "spelt")
    s3a = s3.url.replace("s3:", "s3a:")
    for root in ("abfs://data", "abfss://data@lab.dfs.core.windows.net", f"{hf.url}@main", s3a):
        assert cli("bank", f"{root}/spelt").code == 0
    ended = cli("bank", "abfss://data@other.dfs.core.windows.net/spelt")
    assert ended.code == 2 and "not for the account other" in ended.err


def test_without_the_extra_the_message_names_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "adlfs", None)
    ended = cli("bank", "az://data/bank")
    assert ended.code == 2 and "inferaudit[cloud]" in ended.err


@pytest.mark.parametrize("flag", ["--output", "--work-dir"])
@pytest.mark.parametrize("root", ["gs://data", "az://data", "hf://datasets/lab/data"])
def test_a_destination_is_refused(cli, tmp_path, flag, root):
    np.save(tmp_path / "a.npy", np.eye(4))
    ended = cli("bank", tmp_path / "a.npy", flag, f"{root}/out.json")
    assert ended.code == 2 and "only read" in ended.err and flag in ended.err


@pytest.mark.parametrize("command", ["bank", "regime", "inspect", "diagnose", "trials", "acceptance"])
@pytest.mark.parametrize(
    "url",
    [
        f"az://data/a.json?sv=2024-01-01&sig={SECRET}",
        f"abfss://data@lab.dfs.core.windows.net/a.json?sig={SECRET}",
        f"gs://data/a.json?X-Goog-Signature={SECRET}",
        f"hf://user:{SECRET}@datasets/lab/data",
        f"s3a://key:a/{SECRET}@bucket/a.json",
        f"wasbs://data/a.json?sig={SECRET}",
    ],
)
def test_a_credential_in_a_url_reaches_no_output(cli, tmp_path, command, url):
    for arguments in ((url, "--output", tmp_path / "out.json"), (tmp_path, "--output", url)):
        ended = cli(command, *arguments)
        written = "".join(path.read_text() for path in tmp_path.glob("*.json"))
        assert ended.code == 2 and SECRET not in ended.out + ended.err + written
