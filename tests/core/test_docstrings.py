"""The docstrings of the public names, and the API page that is made from them."""

import inspect

from tests.support import docstrings
from tools import api_page

every_entry = docstrings.entries_for("core", "torch")


def names_in(items):
    return {name.strip("* ") for names, text in items for name in names.split(",") if text}


@docstrings.entries_for("core", with_example=True)
def test_the_example_runs_and_shows_what_it_says(entry, tmp_path, monkeypatch):
    docstrings.run(entry, tmp_path, monkeypatch)


@every_entry
def test_there_is_a_summary_in_one_line_and_an_example(entry):
    summary = entry.sections[""].partition("\n\n")[0]
    assert summary.endswith(".") and "\n" not in summary
    assert ">>> " in entry.sections.get("Example", "") or not entry.needs_example
    assert entry.sections.keys() <= {"", *api_page.SECTIONS}


@every_entry
def test_every_argument_is_described_and_no_other(entry):
    parameters = set(entry.signature.parameters if entry.signature else ())
    arguments = names_in(entry.items("Args"))
    assert arguments <= parameters <= arguments | names_in(entry.attributes)


@every_entry
def test_a_result_is_described(entry):
    returns = inspect.isroutine(entry.value) and entry.value.__annotations__["return"] != "None"
    assert returns == bool(entry.sections.keys() & {"Returns", "Yields"})


@every_entry
def test_every_attribute_is_described(entry):
    members = (
        [*vars(entry.value), *inspect.get_annotations(entry.value)] if inspect.isclass(entry.value) else []
    )
    public = {name for name in members if not name.startswith("_")} - {
        "ag_pass_through"
    }  # TensorFlow reads it
    attributes = {name for name in public if not inspect.isroutine(getattr(entry.value, name, None))}
    assert attributes <= names_in(entry.items("Args") + entry.attributes)


def test_each_name_has_an_anchor_of_its_own():
    anchors = [entry.anchor for entry in api_page.entries()]
    assert len(set(anchors)) == len(anchors)


def test_the_api_page_is_current():
    assert api_page.PAGE.read_text(encoding="utf-8") == api_page.page(), "run: python tools/api_page.py"
