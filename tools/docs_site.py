"""Hooks for MkDocs, named in mkdocs.yml.

The pages link to files outside docs/, such as the examples. That works in a clone, but the site has only what is
in docs/. So each such file, or folder of files, gets a page in the site that shows its text.
The build fails if a page would load anything from another host.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
LANGUAGES = {".py": "python", ".toml": "toml", ".yaml": "yaml", ".json": "json", ".md": "markdown"}
_UPWARD_LINK = re.compile(r"\]\((\.\./[^)#]*)(#[^)]*)?\)")
_OPENING_COMMENTS = re.compile(r"\A(\s*<!--.*?-->)+", re.S)
_OUTSIDE_REQUEST = re.compile(r'<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)="((?:https?:)?//[^"]*)')


def on_files(files: Files, config: MkDocsConfig) -> Files:
    targets = {
        target
        for page in files.documentation_pages()
        for link in _UPWARD_LINK.finditer(page.content_string)
        if (target := _outside_docs(page, link[1]))
    }
    for target in sorted(targets):
        listing = _listing(target)
        files.append(
            File.generated(config, _page_for(target), content=listing, inclusion=InclusionLevel.NOT_IN_NAV)
        )
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    def redirect(link: re.Match[str]) -> str:
        target = _outside_docs(page.file, link[1])
        if target is None:
            return link[0]
        return f"]({os.path.relpath(_page_for(target), os.path.dirname(page.file.src_uri))})"

    # MkDocs takes a heading for the page's title only if nothing comes before it.
    markdown = _OPENING_COMMENTS.sub("", markdown)
    return markdown if page.file.generated_by else _UPWARD_LINK.sub(redirect, markdown)


def on_post_page(output: str, page: Page, **_: object) -> None:
    if request := _OUTSIDE_REQUEST.search(output):
        raise PluginError(f"{page.file.src_uri} would load {request[1]}. The site must need no other host.")


def _outside_docs(page: File, link: str) -> Path | None:
    target = (DOCS / page.src_uri).parent.joinpath(link).resolve()
    if target.is_relative_to(DOCS):
        return None
    if not target.exists() or not target.is_relative_to(ROOT):
        raise PluginError(f"docs/{page.src_uri} links to {link}, which is not in the repository.")
    return target


def _page_for(target: Path) -> str:
    return f"files/{target.relative_to(ROOT).as_posix()}.md"


def _listing(target: Path) -> str:
    inside = sorted(path for path in target.rglob("*") if path.suffix in LANGUAGES)
    blocks = [
        f'`````{LANGUAGES.get(path.suffix, "text")} title="{path.relative_to(ROOT).as_posix()}"\n'
        f"{path.read_text(encoding='utf-8')}`````"
        for path in (inside if target.is_dir() else [target])
    ]
    return "\n\n".join([f"# {target.name}", *blocks])
