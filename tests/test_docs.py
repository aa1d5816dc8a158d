"""Follows the README and every page of the manual word for word, and watches for connections.

Blocks fenced as `sh` or `python` are run. Those fenced as `console` or `py` need the reader's own files, a
server or minutes of work.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
WATCH_SOCKETS = """
import os, sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        with open(os.environ["SOCKET_LOG"], "a") as log:
            print(event, arguments, file=log)

sys.addaudithook(watch)
"""


def name_of(page):
    return page.name


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=name_of)
def test_the_examples_run_and_open_no_connection(page, tmp_path, request):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(WATCH_SOCKETS)
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(tmp_path / "site"),
        "SOCKET_LOG": str(tmp_path / "sockets.log"),
    }
    blocks = BLOCK.findall(page.read_text())
    lines = "".join(text for kind, text in blocks if kind == "sh").replace("uv run ", "").splitlines()
    shell = "\n".join(line for line in lines if not line.startswith("pytest"))  # which is running now
    python = "".join(text for kind, text in blocks if kind == "python")
    for command in (["bash", "-euo", "pipefail", "-c", shell], [sys.executable, "-c", python]):
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
    assert not (tmp_path / "sockets.log").exists(), (tmp_path / "sockets.log").read_text()

    pages = sorted(tmp_path.rglob("*.html"))
    check_page = pages and request.getfixturevalue("check_page")
    for path in pages:
        check_page(path, screen=(1366, 768) if path.name == "index.html" else None)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)$", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", text).lower().replace(" ", "-") for text in headings]
