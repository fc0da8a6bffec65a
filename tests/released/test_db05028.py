"""What release db05028 offered still works, and what it wrote still opens.

The archive holds its flags and Python names, its schemas, a report of each job, and a step stream, a store and dumps
with the reports that it gave for them.
"""

import inspect
import json
import shutil
from importlib import import_module
from pathlib import Path

import pytest
import typer

import inferaudit
from inferaudit.cli.app import app

JOBS = {
    "regime": ("audit_regime", "RegimeReport"),
    "diagnose": ("diagnose_queues", "DiagnoseReport"),
    "ingest": ("ingest_files", "IngestReport"),
    "compare": ("compare_runs", "CompareReport"),
    "acceptance": ("measure_acceptance", "AcceptanceReport"),
    "trials": ("rank_trials", "TrialsReport"),
    "bank": ("verify_bank", "BankReport"),
}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(Path(__file__).with_name("db05028.tar.xz"), folder, filter="data")
    return folder


def load(path):
    return json.loads(path.read_text())


def assert_keeps(now, then, where="report"):
    """Every key is still there with its value. More may have come."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_keeps(now[key], value, f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_keeps(*pair, f"{where}[{index}]")
    else:
        assert now == (pytest.approx(then, rel=1e-6) if isinstance(then, float) else then), where


def test_every_flag_is_still_there(released):
    commands = typer.main.get_command(app).commands
    for name, flags in load(released / "surface.json")["flags"].items():
        offered = {flag for parameter in commands[name].params for flag in (*parameter.opts, *parameter.secondary_opts)}
        mentioned = {"--help", "--output"} if name == "report" else {"--help"}  # in its help text, but never its flag
        assert set(flags) - mentioned <= offered, name
        assert name in ("report", "demo") or (Path(__file__).parents[2] / f"jobs/{name}.py").exists()


def test_every_python_name_takes_the_arguments_that_it_took(released):
    for name, arguments in load(released / "surface.json")["python"].items():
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


@pytest.mark.parametrize("job", JOBS)
def test_a_saved_report_opens_whole_in_its_model_and_draws(released, job):
    entry, model = JOBS[job]
    assert getattr(import_module(f"inferaudit.{job}.audit"), entry) is getattr(inferaudit, entry)
    saved = released / f"{job}.json"
    report = getattr(import_module(f"inferaudit.{job}.report"), model).model_validate_json(saved.read_text())
    assert_keeps(report.model_dump(mode="json"), load(saved))
    assert job == "ingest" or "<h1>" in inferaudit.draw_report(saved)


@pytest.mark.parametrize("job", [*JOBS, "replay"])
def test_no_report_key_is_gone(released, job):
    then, now = load(released / f"schemas/{job}.json"), load(Path(__file__).parents[2] / f"docs/schemas/{job}.json")
    for name, model in {"": then, **then["$defs"]}.items():
        assert model.get("properties", {}).keys() <= (now["$defs"][name] if name else now).get("properties", {}).keys()


@pytest.mark.parametrize(
    ("command", "saved", "keys"),
    [
        ("regime --run-root sweep", "sweep-regime", "decision best_config runs streams"),
        ("diagnose sweep/steps", "steps-diagnose", "findings"),
        ("compare --store store --slo ttft=500", "store-compare", "runs best groups"),
        ("acceptance replayed", "replayed-acceptance", "k valid files"),
    ],
)
def test_stored_data_gives_the_answer_that_it_gave(released, cli, monkeypatch, command, saved, keys):
    monkeypatch.chdir(released)
    ended = cli(*command.split(), "--json")
    now, then = json.loads(ended.out), load(released / f"{saved}.json")
    assert ended.code == 0
    assert_keeps(now, {key: then[key] for key in keys.split()})
    if "engines" in then:
        assert_keeps(now["engines"][0], {key: then["engines"][0][key] for key in ("verdict", "causes", "observations")})
    if "overall" in then:
        assert_keeps(now["overall"], {key: then["overall"][key] for key in ("n", "tokens_per_round")})


def test_the_store_of_public_results_opens_whole(corpus, tmp_path):
    shutil.unpack_archive(corpus / "released-db05028.tar.xz", tmp_path, filter="data")
    for table, (rows, columns) in load(tmp_path / "corpus-store.json").items():
        frame = inferaudit.read_store(tmp_path / "corpus-store", table)
        assert (frame.height, frame.columns[: len(columns)]) == (rows, columns)
