"""The example of inspection prints what the mathematics says."""

from examples import inspect_gradient


def test_it_prints_the_derivatives_and_the_line_at_fault(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inspect_gradient.main()
    printed = capsys.readouterr().out
    assert "X.T @ (sigmoid(X @ w) - y)" in printed
    assert "X.T @ diag(t1 * (1 - t1)) @ X" in printed
    assert "penalty = graph.Sqrt" in printed
    assert (tmp_path / "logistic.dot").read_text("utf-8").startswith("digraph")
