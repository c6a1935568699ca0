from tests.support import docs


@docs.pages_for("core")
def test_the_examples_run_and_show_what_the_page_says(page, tmp_path, monkeypatch):
    assert docs.run(page, "core", tmp_path, monkeypatch) > 0
