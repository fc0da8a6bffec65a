import json

import pytest

from inferaudit.samples import sweep as sweep_sample
from tests.regime.stock_sweep import CROSSED, ONE_REGIME, Sweep, update


@pytest.fixture(scope="module")
def crossed(tmp_path_factory):
    return Sweep(tmp_path_factory.mktemp("crossed"), CROSSED).root


def test_the_terminal_leads_with_the_best_config_and_gives_only_its_flags(cli, crossed):
    ended = cli("regime", "--run-root", crossed)
    assert ended.code == 0
    lines = ended.out.splitlines()
    assert lines[0] == "Best config: MNS 32, MBBT 2048, with 10.00 req/s of goodput."
    next_step = lines.index("Next step")
    assert lines[next_step + 2] == "  --max-num-seqs 32 --max-num-batched-tokens 2048"
    assert sum("--max-num-seqs" in line for line in lines) == 1
    assert "predicted the better limit to raise every time" in cli("regime", crossed, "--verbose").out


def test_a_flat_sweep_is_told_to_keep_and_what_to_add(cli, tmp_path):
    ended = cli("regime", "--run-root", Sweep(tmp_path, dict.fromkeys(ONE_REGIME, (4,))).root, "--verbose")
    assert (ended.code, "From MNS 8, MBBT 2048, raising" in ended.out) == (0, True)
    for words in ("To complete the design, add: mns", "in 1 of the regimes: mns8_mbbt2048", "no winner"):
        assert words in ended.out


def test_json_is_strict_and_equals_the_output_file(cli, tmp_path):
    sweep = Sweep(tmp_path / "sweep", dict.fromkeys(ONE_REGIME, (0,)))
    update(sweep.result(8, 2048), burstiness=float("inf"), temperature=float("nan"))
    ended = cli("regime", "--run-root", sweep.root, "--json", "--output", tmp_path / "audit.json")
    report = json.loads(ended.out, parse_constant=pytest.fail)
    assert (ended.code, report["schema"]) == (0, "action-aware-constraint-pilot-audit-v0")
    assert ended.out == (tmp_path / "audit.json").read_text()


def test_invalid_data_exits_1_with_a_report_and_no_advice(cli, tmp_path):
    sweep = Sweep(tmp_path / "sweep")
    sweep.stream(8, 2048).unlink()
    ended = cli("regime", "--run-root", sweep.root, "--output", tmp_path / "audit.json")
    assert (ended.code, ended.out.splitlines()[0]) == (1, "No recommendation: the data failed the audit.")
    assert f"{sweep.result(8, 2048)}:1: error:" in ended.out
    assert json.loads((tmp_path / "audit.json").read_text())["finding_counts"] == {"no_stream": 1}


@pytest.mark.parametrize(
    ("flag", "text", "gate", "value", "decision"),
    [
        ("--min-margin", "4.5", "minimum_relative_winner_margin", 4.5, "STOP_WORKLOAD_NOT_CROSSED"),
        ("--min-exclusive-fraction", "0.95", "minimum_exclusive_fraction", 0.95, "STOP_BINDING_NOT_PREDICTIVE"),
        ("--material-kv-usage", "0.5", "material_kv_usage", 0.5, "OPEN_EXACT_ATTRIBUTION_ABLATION"),
        ("--min-exclusive-ratio", "2", "minimum_exclusive_ratio", 2, "STOP_NO_NEW_INSTRUMENTATION_NEEDED"),
        ("--phases", "1, 0.3", "phase_fractions", [0.3, 1], "STOP_NO_NEW_INSTRUMENTATION_NEEDED"),
    ],
)
def test_gate_flags(cli, crossed, flag, text, gate, value, decision):
    report = json.loads(cli("regime", "--run-root", crossed, "--json", flag, text).out)
    assert (report["gates"][gate], report["decision"]) == (value, decision)


def test_an_slo_gives_goodput_to_results_without_it(cli, tmp_path):
    sweep = Sweep(tmp_path, {(8, 2048): [4]})
    update(sweep.result(8, 2048), request_goodput=None)
    assert "--slo ttft=" in cli("regime", "--run-root", tmp_path).out
    for slo in (["--slo", "ttft=500", "--slo", "tpot=100"], ["--slo", "TTFT:0.5s, tpot:100ms"]):
        report = json.loads(cli("regime", "--run-root", tmp_path, "--json", *slo).out)
        assert report["slo"] == {"ttft_ms": 500, "tpot_ms": 100, "e2e_ms": None}
        assert report["configs"][0]["objective_value"] == 2


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ("--slo ttft", "--slo takes a name and milliseconds"),
        ("--slo speed=5", "--slo knows"),
        ("--slo ttft=0", "ttft_ms should be greater than 0"),
        ("--slo ttft=5 --slo ttft=9", "--slo gives ttft twice"),
        ("--min-margin -1", "--min-margin should be"),
        ("--min-margin nan", "--min-margin should be"),
        ("--min-exclusive-fraction 10", "--min-exclusive-fraction should be"),
        ("--phases half", "--phases takes numbers"),
        ("--phases 0.5,2", "--phases should be"),
        ("--phases 0.501,0.502", "--phases must differ"),
        ("--workers 0", "--workers must be"),
        ("--shard-size big", "--shard-size takes a size"),
        ("--manifest nowhere.json", "nowhere.json: no such file"),
        ("--run-root nowhere", "nowhere: no such folder"),
        ("--run-root .", "the folder holds no files"),
        ("--output .", "is a folder"),
    ],
)
def test_a_bad_flag_gives_one_message(cli, crossed, tmp_path, monkeypatch, flags, says):
    monkeypatch.chdir(tmp_path)
    ended = cli("regime", "--run-root", crossed, *flags.split())
    assert (ended.code, ended.out, len(ended.err.splitlines())) == (2, "", 1)
    assert says in ended.err


def test_the_output_never_replaces_an_input(cli, tmp_path):
    path = Sweep(tmp_path, {(8, 2048): [4]}).result(8, 2048)
    before = path.read_bytes()
    assert cli("regime", "--run-root", tmp_path, "--output", path).code == 2
    assert path.read_bytes() == before


def test_names_stay_text(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    name, shown = "[/b][red]:smile:\x1b[2j\nx", r"[/b][red]:smile:\x1b[2j\nx"
    sweep = Sweep(tmp_path, {})
    for (mns, mbbt), goods in ONE_REGIME.items():
        sweep.serve(mns, mbbt, goods, **{name: 1})
    (tmp_path / f"{name.replace('/', '')}.json").write_text("{")
    ended = cli("regime", "--run-root", tmp_path, "--verbose")
    assert (ended.code, "\x1b" in ended.out + ended.err) == (0, False)
    assert (
        "MNS 8, MBBT 2048" in ended.out and "redacted_" in ended.out
    )  # free text among the parameters is not repeated
    assert shown.replace("/", "") + ".json:1: warning" in ended.out
    assert shown in cli("regime", "--run-root", name).err

    sweep_sample.main([str(pilot := tmp_path / "pilot"), "--duration", "5"])
    manifest = json.loads((pilot / "manifest.json").read_text())
    manifest["regimes"][name] = manifest["regimes"].pop("B")
    (pilot / "manifest.json").write_text(json.dumps(manifest))
    ended = cli("regime", "--run-root", pilot, "--verbose")
    assert "\x1b" not in ended.out
    first_cells = [line.partition(" ")[0] for line in ended.out.splitlines()]
    assert shown in "".join(first_cells)  # the table wraps a long name
