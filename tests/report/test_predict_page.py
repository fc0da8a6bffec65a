import math

from tests.predict.known_server import write_result
from tests.report.browsing import hover


def test_predictions_are_dashed_hollow_and_marked_and_measured_runs_are_not(cli, visit, tmp_path):
    write_result(tmp_path / "runs/a.json", 4.0, requests=30)
    write_result(tmp_path / "runs/b.json", math.inf, requests=30)
    flags = "--try", "rate=2,8,inf", "--try", "mns=8,16", "--html", tmp_path / "a.html"
    out = cli("predict", tmp_path / "runs", *flags).out
    tab = visit(tmp_path / "a.html")
    assert " ".join(out.split()).startswith(tab.inner_text("h1"))
    main, predicted, ranges, measured = tab.locator("table").all_inner_texts()
    assert [table.count("~") for table in (main, predicted, ranges, measured)] == [6 * 3, 6 * 5, 6 * 5, 0]
    assert all(figure.startswith("~") for figure in tab.locator(".key-figures dd").all_inner_texts())
    assert tab.locator(".legend button").all_inner_texts() == ["predicted: MNS 8", "predicted: MNS 16", "measured"]
    panel = tab.locator(".panel").first
    assert panel.locator(".mark-line path[stroke-dasharray]").count() == 2
    hollow, solid = (panel.locator(f".mark-symbol path[fill={fill}]") for fill in ("transparent", "currentColor"))
    assert (hollow.count(), solid.count()) == (6, 2)
    assert "Predicted at" in hover(tab, hollow.first)
    assert all(words in hover(tab, solid.first) for words in ("Measured at", "a.json"))
