import numpy as np

from tests.report.browsing import column, hover, points


def test_each_damaged_shard_has_a_line_and_all_its_ranges_to_copy(cli, visit, tmp_path):
    (bank := tmp_path / "bank").mkdir()
    random = np.random.default_rng(0)
    for shard in range(8):
        rows = random.normal(size=(500, 16)).astype("f4")
        if shard > 1:
            rows[5:405:10] = 0
        np.save(bank / f"emb_{shard}.npy", rows)
    damaged = [f"emb_{shard}.npy" for shard in range(2, 8)]
    said = cli("bank", bank, "--html", tmp_path / "a.html").out.splitlines()
    assert "all zero. They are in emb_2.npy, emb_3.npy, emb_4.npy and 3 more files" in said[1]
    assert [line.split()[:2] for line in said if line.startswith("emb_")] == [[name, "40"] for name in damaged]

    tab = visit(tmp_path / "a.html")
    assert column(tab.locator(".answer table"), 0) == damaged
    assert "Range: 3890:3900\nRows to repair: 1" in hover(tab, points(tab).last)
    assert tab.locator(".command").count() == 6
    tab.locator(".command button").last.click()
    assert tab.evaluate("navigator.clipboard.readText()").split() == [f"{row}:{row + 1}" for row in range(5, 405, 10)]
