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
from specguard.spec.model import ROLES, RULES
from tests.support.docs import PAGES, ROOT


def documented(*pages):
    """The words that the pages set as code."""
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", text))))


@pytest.mark.parametrize(
    "module", [specguard, testing, strategies, extend], ids=lambda module: module.__name__
)
def test_every_export_exists_and_is_documented(module):
    assert all(hasattr(module, name) for name in module.__all__)
    assert set(module.__all__) - documented(*PAGES) == set()


@pytest.mark.parametrize(
    ("names", "page"),
    [(CODES, "codes"), (ADAPTERS, "adapters"), ((*ROLES, *RULES), "trajectories"), (KEYS, "spec")],
)
def test_every_code_adapter_role_rule_and_key_is_on_its_page(names, page):
    assert set(names) - documented(ROOT / "docs" / "reference" / f"{page}.md") == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere_and_the_readme_lists_the_page(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
    assert page.name == "README.md" or page.relative_to(ROOT).as_posix() in PAGES[0].read_text(
        encoding="utf-8"
    )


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
