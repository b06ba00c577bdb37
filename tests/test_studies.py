import numpy as np

import palate
from palate.evaluate import cold_start


def test_the_cold_start_study_has_every_figure(tmp_path):
    report = cold_start.study(palate.synthetic.world(users=70, items=80).log, iterations=50)
    page = report.save(tmp_path / "report.html")[0].read_text()
    assert all(f"Figure {number}:" in page for number in range(2, 13))
    table = report["ranking_full"].rows
    assert table["Best"]["CIR"] == "0 (0)"
    regrets = {name: float(row["CIR"].split()[0]) for name, row in table.items()}
    assert max(regrets, key=regrets.get) == "Worst"
    assert "Clearly better than exploiting" in report["exploration_full"].verdict


def test_the_dense_subset_of_movielens(data):
    log = palate.datasets.movielens("100k", data)
    dense = cold_start.dense_subset(palate.Log(**{**vars(log), "scale": log.scale.with_like_at(3)}))
    assert (len(dense.user_ids), len(dense.item_ids)) == (191, 103)
    assert np.bincount(dense.item_rows).min() >= 191 / 4
