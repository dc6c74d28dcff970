"""A hook for MkDocs, which lays the site out as the repository is laid out.

So the README is the site's first page, and a relative link works both in the repository and on the site.
"""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
_LINK = re.compile(r"\]\((?!https?:)([^)#\s]+)")


def _linked_files() -> set[Path]:
    """Return the manual's pages, and every file that they lead to, such as a picture or a source file."""
    found: set[Path] = set()
    waiting = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    while waiting:
        if (path := waiting.pop().resolve()).is_file() and path not in found:
            found.add(path)
            if path.suffix == ".md":
                waiting += [path.parent / link for link in _LINK.findall(path.read_text("utf-8"))]
    return found


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Return the theme's files and ours, each of ours under its path in the repository."""
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = sorted(path.relative_to(ROOT).as_posix() for path in _linked_files())
    return Files([*theme, *(File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths)])
