from tests.support import docs


@docs.pages_for("tf")
def test_the_examples_run_and_show_what_the_page_says(page, tmp_path, monkeypatch):
    assert docs.run(page, "tf", tmp_path, monkeypatch) > 0
