"""What each release offered still works, and what it wrote still opens.

Each archive beside this file holds a release's flags and Python names, its schemas, a report of each job, and step
streams, stores and dumps with the reports that it gave for them. All are of the demo's samples. In 43609bd, the
release's recorder split one sample stream into `rotated` and `capped`, and `flawed` has a file that is cut short and
a run with failed requests. `warmed` has a warm-up that the release stored as a run.

The corpus has a larger archive of each release, with the whole demo and a store of public results.
"""

import inspect
import json
import re
import shutil
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest
import typer

import inferaudit
from inferaudit.cli.app import app

ROOT = Path(__file__).parents[2]
JOBS = {
    "regime": ("audit_regime", "RegimeReport"),
    "diagnose": ("diagnose_queues", "DiagnoseReport"),
    "ingest": ("ingest_files", "IngestReport"),
    "compare": ("compare_runs", "CompareReport"),
    "acceptance": ("measure_acceptance", "AcceptanceReport"),
    "trials": ("rank_trials", "TrialsReport"),
    "bank": ("verify_bank", "BankReport"),
    "inspect": ("inspect_files", "InspectReport"),
    "predict": ("predict_server", "PredictReport"),
}
SCRIPTS = {"inspect": "inspect_files"}
ONLY_MENTIONED = {
    "report": "--output",
    "diagnose": "--plan",
    "predict": "--plan",
    "ingest": "--trace",
    "acceptance": "--dump",
    "work-dir": "--work-dir",
}
"""The flags were collected from help texts. These stood in a command's text, but were never its flags."""
REPORTS = {
    "db05028": "regime diagnose ingest compare acceptance trials bank",
    "43609bd": "regime diagnose ingest capacity gate stored acceptance trials bank inspect predict",
}
"""Each release's saved reports. One that is not named after a job is from `compare`."""
MAY_CHANGE = re.compile(r"engines\[\d+\]\.(version|advice\[\d+\]\.(message|command))$")
"""A stream's version was not read, and advice is now the flags to add, not a whole command."""
each_release = pytest.mark.parametrize("release", REPORTS)


@pytest.fixture(scope="module")
def unpack(tmp_path_factory):
    """Gives the folder of a release's archive. Tests share it, and so must not write to it."""

    @cache
    def folder_of(release):
        folder = tmp_path_factory.mktemp(release)
        shutil.unpack_archive(Path(__file__).with_name(f"{release}.tar.xz"), folder, filter="data")
        return folder

    return folder_of


@pytest.fixture
def larger_archive(corpus, release, tmp_path):
    shutil.unpack_archive(corpus / f"released-{release}.tar.xz", tmp_path, filter="data")
    return tmp_path


def load(path):
    return json.loads(path.read_text())


def assert_keeps(now, then, where="report"):
    """Every key is still there with its value. More may have come."""
    if isinstance(then, dict) and re.search(r"comparison\..*_delta_intervals?(\[\d+\])?$", where):
        # Acceptance now allows for differences that a small sample missed, so these may be wider.
        assert now["low"] <= then["low"] + 1e-9 and now["high"] >= then["high"] - 1e-9, where
        return
    if where.endswith("max_rate_within_slo") and then:
        assert 0.9 * then < now <= then, where  # it is now the rate that was sustained, where less than was offered
        return
    if MAY_CHANGE.search(where):
        return
    if isinstance(then, dict):
        for key, value in then.items():
            assert_keeps(now[key], value, f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_keeps(*pair, f"{where}[{index}]")
    else:
        assert now == (pytest.approx(then, rel=1e-6) if isinstance(then, float) else then), where


def assert_opens_whole(store):
    """Beside each store is a JSON file with the rows and columns that its release read from each table."""
    for table, (rows, columns) in load(store.with_suffix(".json")).items():
        frame = inferaudit.read_store(store, table)
        assert (frame.height, frame.columns[: len(columns)]) == (rows, columns), table


def assert_ingest_adds_no_run(inputs, store):
    def held():
        runs = inferaudit.read_store(store)["run_id"].sort().to_list()
        return runs, inferaudit.read_store(store, "requests").height

    before = held()
    assert inferaudit.ingest_files(inputs, store).runs == []
    assert held() == before
    assert inferaudit.ingest_files(inputs, store).commit_id is None


@each_release
def test_every_command_and_flag_is_still_there(unpack, release):
    commands = typer.main.get_command(app).commands
    for name, flags in load(unpack(release) / "surface.json")["flags"].items():
        offered = {flag for parameter in commands[name].params for flag in (*parameter.opts, *parameter.secondary_opts)}
        assert set(flags) - {"--help", ONLY_MENTIONED.get(name)} <= offered, name
        assert name in ("report", "demo", "work-dir") or (ROOT / f"jobs/{SCRIPTS.get(name, name)}.py").exists()


@each_release
def test_every_python_name_takes_the_arguments_that_it_took(unpack, release):
    for name, arguments in load(unpack(release) / "surface.json")["python"].items():
        exported = getattr(inferaudit, name)
        if not arguments:
            assert issubclass(exported, Exception)
            continue
        parameters = inspect.signature(exported).parameters
        for argument, (position, _) in arguments.items():
            assert argument in parameters, (name, argument)
            assert position is None or list(parameters).index(argument) == position, (name, argument)
        required = {argument for argument, parameter in parameters.items() if parameter.default is parameter.empty}
        assert required <= {argument for argument, (_, was_required) in arguments.items() if was_required}, name


@pytest.mark.parametrize(("release", "name"), [(one, name) for one in REPORTS for name in REPORTS[one].split()])
def test_a_saved_report_opens_whole_in_its_model_and_draws(unpack, release, name):
    job, saved = name if name in JOBS else "compare", unpack(release) / f"{name}.json"
    entry, model = JOBS[job]
    assert getattr(import_module(f"inferaudit.{job}.audit"), entry) is getattr(inferaudit, entry)
    report = getattr(import_module(f"inferaudit.{job}.report"), model).model_validate_json(saved.read_text())
    assert_keeps(report.model_dump(mode="json"), load(saved))
    assert job == "ingest" or "<h1>" in inferaudit.draw_report(saved)


@each_release
def test_no_report_key_is_gone(unpack, release):
    schemas = sorted((unpack(release) / "schemas").iterdir())
    assert schemas
    for schema in schemas:
        then, now = load(schema), load(ROOT / "docs/schemas" / schema.name)
        for name, model in {"": then, **then["$defs"]}.items():
            keys = (now["$defs"][name] if name else now).get("properties", {}).keys()
            assert model.get("properties", {}).keys() <= keys, (schema.name, name)


@pytest.mark.parametrize(
    ("release", "command", "saved", "keys"),
    [
        ("db05028", "regime --run-root sweep", "sweep-regime", "decision best_config runs streams"),
        ("db05028", "diagnose sweep/steps", "steps-diagnose", "findings"),
        ("db05028", "compare --store store --slo ttft=500", "store-compare", "runs best groups"),
        ("db05028", "acceptance replayed", "replayed-acceptance", "k valid files"),
        ("43609bd", "regime rotated", "rotated-regime", "decision best_config runs streams findings"),
        ("43609bd", "diagnose rotated/steps", "rotated-diagnose", "engines findings"),
        ("43609bd", "diagnose capped", "capped-diagnose", "engines findings"),
        ("43609bd", "compare store --slo ttft=500", "stored", "runs best groups findings gaps"),
        (
            "43609bd",
            "acceptance drafters/large.jsonl --baseline drafters/small.jsonl",
            "drafters-acceptance",
            "k valid files evidence overall comparison",
        ),
    ],
)
def test_stored_data_gives_the_answer_that_it_gave(unpack, cli, monkeypatch, release, command, saved, keys):
    monkeypatch.chdir(unpack(release))
    ended = cli(*command.split(), "--json")
    now, then = json.loads(ended.out), load(Path(f"{saved}.json"))
    assert ended.code == 0
    assert_keeps(now, {key: then[key] for key in keys.split()})
    if "engines" in then:
        assert_keeps(now["engines"][0], {key: then["engines"][0][key] for key in ("verdict", "causes", "observations")})
    if "overall" in then:
        assert_keeps(now["overall"], {key: then["overall"][key] for key in ("n", "tokens_per_round")})


@pytest.mark.parametrize("store", ["store", "flawed-store"])
def test_a_store_opens_whole(unpack, store):
    assert_opens_whole(unpack("43609bd") / store)


def test_stored_findings_and_gaps_reach_the_answer(unpack):
    def places(findings):
        return [(finding["code"], finding["path"]) for finding in findings]

    then = load(unpack("43609bd") / "flawed-compare.json")
    now = inferaudit.compare_runs(unpack("43609bd") / "flawed-store").model_dump(mode="json")
    assert places(now["gaps"]) == places(then["gaps"]) == [("rejected_file", "flawed/rate24.json")]
    assert ("high_failure_rate", "flawed/rate16.json") in places(now["findings"])
    assert (now["runs"], places(now["findings"])) == (then["runs"], places(then["findings"]))


@pytest.mark.parametrize(
    ("release", "inputs", "store"),
    [("db05028", "sweep", "store"), ("43609bd", "sweep", "store"), ("43609bd", "flawed", "flawed-store")],
)
def test_ingesting_the_same_files_again_adds_no_run(unpack, tmp_path, monkeypatch, release, inputs, store):
    monkeypatch.chdir(unpack(release))
    assert_ingest_adds_no_run(inputs, shutil.copytree(store, tmp_path / store))


def test_ingesting_again_withdraws_a_warm_up_that_was_stored_as_a_run(unpack, tmp_path, monkeypatch):
    monkeypatch.chdir(unpack("43609bd"))
    store = shutil.copytree("warmed-store", tmp_path / "store")
    inferaudit.ingest_files("warmed/rate8.json", store)
    assert inferaudit.read_store(store).height == 2
    report = inferaudit.ingest_files("warmed", store)
    assert (report.runs, report.finding_counts) == ([], {"warm_up_withdrawn": 1})
    assert inferaudit.read_store(store)["path"].to_list() == ["warmed/rate8.json"]
    assert inferaudit.ingest_files("warmed", store).commit_id is None


@each_release
def test_the_store_of_public_results_opens_whole(larger_archive):
    store = larger_archive / "corpus-store"
    assert_opens_whole(store)
    report, runs = inferaudit.compare_runs(store), inferaudit.read_store(store)
    assert (report.runs, report.traces_left_out) == (runs["trace"].null_count(), runs["trace"].count())
    of_traces = runs.drop_nulls("trace")["artifact_id"].to_list()
    findings = inferaudit.read_store(store, "findings").select("artifact_id", "code", "path").rows()
    stored = {(code, path) for artifact, code, path in findings if artifact not in of_traces}
    assert stored
    assert stored <= {(finding.code, finding.path) for finding in (*report.findings, *report.gaps)}


@each_release
def test_ingesting_the_public_results_again_adds_no_run(larger_archive, corpus, monkeypatch):
    monkeypatch.chdir(corpus)
    assert_ingest_adds_no_run("benchmarks", larger_archive / "corpus-store")


@pytest.mark.parametrize("release", ["43609bd"])
def test_the_demos_commands_give_the_reports_that_they_gave(larger_archive, cli, monkeypatch):
    # `best_by`: without --slo, groups are now ranked by the client's goodput if all have one.
    # `fit` and `points`: the fit differs a little between machines, with the same code.
    changed = {"gate": ("best_by", "workloads"), "predict": ("fit", "points")}
    monkeypatch.chdir(larger_archive / "samples")
    for line in (larger_archive / "commands.tsv").read_text().splitlines():
        name, command = line.split("\t")
        now, then = json.loads(cli(*command.split(), "--json").out), load(larger_archive / f"{name}.json")
        assert then.keys() <= now.keys(), name
        may_differ = ("inferaudit_version", "scan_seconds", *changed.get(name, ()))
        assert_keeps(now, {key: value for key, value in then.items() if key not in may_differ}, name)
    assert_ingest_adds_no_run("sweep", "store")
