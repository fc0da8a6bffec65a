import math

from tests.predict.known_server import write_result


def test_predictions_are_dashed_and_marked_and_measured_runs_are_not(cli, visit, tmp_path):
    write_result(tmp_path / "runs/a.json", 4.0, requests=30)
    write_result(tmp_path / "runs/b.json", math.inf, requests=30)
    flags = "--try", "rate=2,8,inf", "--try", "mns=8,16", "--html", tmp_path / "a.html"
    out = cli("predict", tmp_path / "runs", *flags).out
    tab = visit(tmp_path / "a.html")
    assert " ".join(out.split()).startswith(tab.inner_text("h1"))
    predicted, measured = tab.locator("table").all_inner_texts()
    assert predicted.count("~") == 6 * 5 and "~" not in measured
    plot = tab.locator("svg:visible").first
    assert all(label in plot.text_content() for label in ("predicted: MNS 8", "predicted: MNS 16", "measured"))
    assert plot.locator("path[style*='stroke-dasharray']").count() >= 2 * 5
