"""Compiles the tables that reports write."""

import shutil
import subprocess
from pathlib import Path

import pytest


def compile_tables(tables: Path, packages: str = "booktabs") -> str:
    """Input the file into a bare article, and return pdfLaTeX's log. The test is skipped without LaTeX."""
    if not shutil.which("pdflatex") or subprocess.run(["kpsewhich", "booktabs.sty"], capture_output=True).returncode:
        pytest.skip("needs pdflatex and booktabs")
    paper = (
        rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}\input{{{tables.name}}}\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-jobname=paper", paper]
    done = subprocess.run(command, cwd=tables.parent, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    return done.stdout
