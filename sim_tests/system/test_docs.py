"""Every ```python and ```sh block of the manual runs, a page's blocks in order in one folder."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^( *)```(python|sh)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
SET_UP = re.compile(r"^(make|pip|git|cd xnorite)\b.*\n", re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]


def run_page(page, folder):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    for _, language, indented in BLOCK.findall(page.read_text("utf-8")):
        code = textwrap.dedent(indented)
        if language == "sh" and page.name == "README.md":
            code = SET_UP.sub("", code)
        shell = [sys.executable] if language == "python" else ["bash", "-e", "-o", "pipefail"]
        ran = subprocess.run(
            [*shell, "-c", code],
            cwd=folder,
            env={**os.environ, "PATH": path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=1200,
        )
        assert ran.returncode == 0, f"{code}\n{ran.stdout}\n{ran.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize("block", ["```sh\nfalse\ntrue\n```", "  ```python\n  1 / 0\n  ```"])
def test_a_broken_example_is_noticed(block, tmp_path):
    (tmp_path / "page.md").write_text(f"Words.\n\n{block}\n")
    with pytest.raises(AssertionError):
        run_page(tmp_path / "page.md", tmp_path)
