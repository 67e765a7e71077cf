import numpy as np
from scipy.spatial.distance import cdist

from examples import score_file


def test_the_scores_are_scipys(tmp_path, capsys):
    source, target = tmp_path / "rows.npy", tmp_path / "scores.npy"
    score_file.write_sample(source, 3000)
    score_file.main(source, target)
    rows = np.load(source).astype(float)
    precision = np.linalg.inv(np.cov(rows.T, ddof=0))
    expected = cdist(rows, [rows.mean(0)], "mahalanobis", VI=precision)[:, 0]
    np.testing.assert_allclose(np.load(target), expected, rtol=1e-6)
    printed = capsys.readouterr()
    assert "row is 1000," in printed.out and "pass 3 of 3: 100%" in printed.err
