from tests.support import docstrings


@docstrings.entries_for("torch")
def test_the_example_runs_and_shows_what_it_says(entry, tmp_path, monkeypatch):
    docstrings.run(entry, tmp_path, monkeypatch)
