"""A hook for MkDocs, which lays the site out as the repository is laid out.

So the README is the site's first page, and a relative link works both in the repository and on the site.
"""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
PUBLISHED = ("*.md", "LICENSE", "CITATION.cff", "docs/**/*.*", "notebooks/*.ipynb", "hub_cards/examples/**/*.*")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Return the theme's files and ours, each of ours under its path in the repository."""
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = sorted(path.relative_to(ROOT).as_posix() for pattern in PUBLISHED for path in ROOT.glob(pattern))
    return Files([*theme, *(File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths)])
