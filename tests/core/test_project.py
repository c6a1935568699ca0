"""What holds for the project as a whole."""

import re
import subprocess
import sys

import pytest

import specguard
from specguard import extend, strategies, testing
from specguard.adapting import ADAPTERS
from specguard.report import CODES
from specguard.spec.field import KEYS
from specguard.spec.model import ROLES
from tests.support.docs import PAGES, ROOT, name_of


def documented(*pages):
    """The words that the pages set as code."""
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", text))))


def links(page):
    """The file and the anchor of each link that stays within the repository."""
    found = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    return [((page.parent / target).resolve() if target else page, anchor) for target, anchor in found]


@pytest.mark.parametrize(
    "module", [specguard, testing, strategies, extend], ids=lambda module: module.__name__
)
def test_every_export_exists_and_is_documented(module):
    assert all(hasattr(module, name) for name in module.__all__)
    assert set(module.__all__) - documented(*PAGES) == set()


@pytest.mark.parametrize(
    ("names", "page"),
    [(CODES, "codes"), (ADAPTERS, "adapters"), (ROLES, "trajectories"), (KEYS, "spec")],
)
def test_every_code_adapter_role_and_key_is_on_its_page(names, page):
    assert set(names) - documented(ROOT / "docs" / "reference" / f"{page}.md") == set()


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for file, anchor in links(page):
        assert file.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_manuals_index_or_the_list_of_rules_links_to_every_page():
    indexes = ROOT / "README.md", ROOT / "docs" / "index.md", ROOT / "docs" / "rules" / "index.md"
    assert set(PAGES) - {*indexes, *(file for index in indexes[1:] for file, _ in links(index))} == set()


def test_every_page_that_the_code_names_exists():
    folders = ("specguard", "gallery", "examples", "benchmarks", "tools", "tests")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
    named = {page for file in files for page in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text("utf-8"))}
    assert named and {page for page in named if not (ROOT / page).exists()} == set()


def test_using_specguard_on_numpy_data_imports_no_framework():
    code = """
import sys, specguard
assert "numpy" not in sys.modules
from specguard import *
from specguard.guarding import library
[library.library(name) for name in library.libraries()]
guard(list, loads("dtype: float32"), insert="append")().append(1.0)
print(*{name.partition(".")[0] for name in sys.modules})
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    frameworks = {"torch", "tensorflow", "jax", "gymnasium", "reverb", "ray", "h5py", "hypothesis", "pytest"}
    assert "numpy" in loaded and not loaded & frameworks


def test_the_package_and_its_metadata_agree_on_the_version():
    assert f'version = "{specguard.__version__}"' in (ROOT / "pyproject.toml").read_text(encoding="utf-8")
