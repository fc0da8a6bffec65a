"""Each job, on a cluster whose head has no CPUs and with everything in S3, gives the in-process report."""

import json
import shutil

import pytest

from inferaudit import audit_regime, ingest_files, read_store
from inferaudit.runtime import storage
from inferaudit.samples import sweep
from inferaudit.samples.workspace import write_samples
from tests.cluster.rig import ROOT, endpoints, is_loopback
from tests.compare import assert_same

slow = pytest.mark.slow
JOBS = [
    pytest.param("inspect", "{}", id="inspect", marks=slow),
    pytest.param("regime", "--run-root {}/sweep --slo ttft=500", id="regime"),
    pytest.param("diagnose", "{0}/server.log {0}/sweep/steps", id="diagnose", marks=slow),
    pytest.param("bank", "--cache-dir {}/cache --no-update-manifest", id="bank"),
    pytest.param("ingest", "{0}/sweep {0}/trace.jsonl --store {0}/{1}", id="ingest", marks=slow),
    pytest.param("compare", "--store {}/store --slo ttft=500", id="compare", marks=slow),
    pytest.param("compare", "{}/sweep --slo ttft=500", id="compare-files", marks=slow),
    pytest.param("predict", "{}/sweep/*=2048/run=0.json --try rate=4,inf --try mns=8,16", id="predict", marks=slow),
    pytest.param(
        "acceptance", "{0}/dumps/quantised.jsonl --baseline {0}/dumps/bf16.jsonl", id="acceptance", marks=slow
    ),
    pytest.param("trials", "{0}/attempts --baseline A1 --out {0}/{1}", id="trials"),
    pytest.param("trials", "{}/evals --baseline bf16", id="trials-evaluations", marks=slow),
]
SCRIPTS = {"inspect": "inspect_files"}  # jobs/inspect.py would hide Python's own module from every script
OF_THIS_RUN = ("scan_seconds", "commit_id", "store", "storage_requests")


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    write_samples(folder := tmp_path_factory.mktemp("samples"))
    lines = (json.dumps({"timestamp": n, "input_length": 600, "hash_ids": [0, n]}) + "\n" for n in range(9000))
    (folder / "trace.jsonl").write_text("".join(lines))
    return folder


def load(uri):
    report = json.loads(storage.read_range(uri, 0, storage.find(uri).size))
    return {key: value for key, value in report.items() if key not in OF_THIS_RUN}


def test_every_script_is_covered():
    """`replay` needs torch, so tests/replay submits it."""
    covered = {SCRIPTS.get(job.values[0], job.values[0]) for job in JOBS}
    assert {path.stem for path in (ROOT / "jobs").glob("*.py")} == covered | {"replay"}


@pytest.mark.parametrize(("job", "arguments"), JOBS)
def test_ray_job_submit(cluster, s3, samples, cli, job, arguments):
    root = s3.upload(samples, "in")
    if job == "compare" and "--store" in arguments:
        ingest_files(f"{root}/sweep", f"{root}/store")
    assert cli(job, *arguments.format(root, "here").split(), "--output", f"{root}/here.json").code in (0, 1)
    flags = "--output", f"{root}/there.json", "--shard-size", "211KB", "--work-dir", f"{s3.url}/work"
    variables = (f"{name}={value}" for name, value in s3.environment.items())
    submit = "ray", "job", "submit", "--runtime-env", "jobs/runtime-env.yaml", "--", "env", *variables
    ended = cluster.run(
        *submit, "python", f"jobs/{SCRIPTS.get(job, job)}.py", *arguments.format(root, "there").split(), *flags
    )
    assert storage.find(f"{root}/there.json"), ended.stdout + ended.stderr
    assert_same(load(f"{root}/there.json"), load(f"{root}/here.json"))
    if job == "ingest":
        here, there = (read_store(f"{root}/{side}", "requests").drop("commit_id") for side in ("here", "there"))
        assert here.sort("request_id").equals(there.sort("request_id"))
    seen = endpoints(cluster.pid)
    assert seen and all(is_loopback(address) for _, address in seen), seen


@pytest.fixture(scope="module")
def pilot(tmp_path_factory):
    sweep.main([str(folder := tmp_path_factory.mktemp("sweep")), "--duration", "10"])
    return folder


def test_workers_run_the_shipped_source_not_an_installed_copy(cluster, pilot, tmp_path):
    for folder in ("lib", "jobs"):
        shutil.copytree(ROOT / folder, tmp_path / "checkout" / folder, ignore=shutil.ignore_patterns("__pycache__"))
    with (tmp_path / "checkout/lib/inferaudit/runtime/storage/reading.py").open("a") as source:
        source.write(
            "\n\ndef sha256(file):\n    import os, sys\n    return 'shipped ' + os.path.basename(sys.argv[0])\n"
        )
    output = tmp_path / "audit.json"
    ended = cluster.submit("regime", "--run-root", pilot, "--output", output, cwd=tmp_path / "checkout")
    assert output.exists(), ended.stdout + ended.stderr
    assert {stream["stream_sha256"] for stream in json.loads(output.read_text())["streams"]} == {
        "shipped default_worker.py"
    }


def test_a_named_address(cluster, pilot):
    ended = cluster.run(
        "inferaudit", "regime", "--run-root", pilot, "--ray", cluster.address, "--workers", "1", "--json"
    )
    assert ended.stdout, ended.stderr
    assert_same(json.loads(ended.stdout), audit_regime(pilot).model_dump(mode="json"))


def test_one_ray_job_runs_several_audits(cluster, pilot):
    """Connecting again needs the driver's working directory, which the workers must have left alone."""
    audit = "print(inferaudit.audit_regime(sys.argv[1]).decision)"
    script = f"import inferaudit, os, sys; {audit}; os.getcwd(); {audit}"
    submit = "ray", "job", "submit", "--runtime-env", "jobs/runtime-env.yaml", "--"
    ended = cluster.run(*submit, "python", "-c", script, pilot)
    assert ended.returncode == 0, ended.stdout
    assert ended.stdout.count(audit_regime(pilot).decision) == 2


def test_a_real_sweep_in_its_authors_format_runs_as_a_ray_job(cluster, corpus, tmp_path):
    root, columns = corpus / "sweeps/4090-mns", {"output_throughput": "throughput_tok_s", "concurrency": "concurrency"}
    flags = [f"--column={name}={source}" for name, source in columns.items()]
    ended = cluster.submit("regime", "--run-root", root, *flags, "--output", tmp_path / "audit.json")
    assert "MNS 128 at concurrency 160" in ended.stdout, ended.stdout + ended.stderr
    expected = audit_regime(root, columns=columns).model_dump(mode="json")
    assert_same(json.loads((tmp_path / "audit.json").read_text()), expected)


def test_a_real_sweep_of_limits_and_loads_is_judged_under_its_slo_as_a_ray_job(cluster, corpus, cli, tmp_path):
    arguments = corpus / "projects/h200-limits/benchmarks", "--slo", "ttft_p99=1000", "--slo", "tpot_p99=60"
    here = cli("regime", *arguments, "--output", tmp_path / "here.json")
    there = cluster.submit("regime", *arguments, "--output", tmp_path / "there.json")
    assert (here.code, there.returncode) == (0, 0), here.err + there.stdout + there.stderr
    assert "5 of 6 configs hold 1.67 to 1.69 req/s (offered 2)" in there.stdout
    assert_same(*(json.loads((tmp_path / f"{side}.json").read_text()) for side in ("there", "here")))
