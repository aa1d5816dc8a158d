import errno
import os
import signal
import subprocess
import sys

import pytest

from ranpilot import OutputError
from ranpilot.io.folders import LISTING, whole_file, whole_folder


def save(folder, files, force=False):
    with whole_folder(folder, force=force) as stage:
        for name, text in files.items():
            (stage / name).parent.mkdir(exist_ok=True)
            (stage / name).write_text(text)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != LISTING)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


@pytest.fixture
def earlier(tmp_path):
    save(tmp_path / "run", {"results.json": "old", "model/model.onnx": "old"})
    return tmp_path / "run"


def test_earlier_results_are_replaced_only_with_force(earlier):
    with pytest.raises(OutputError, match="--force"):
        save(earlier, {"results.json": "new"})
    save(earlier, {"results.json": "new"}, force=True)
    assert contents(earlier.parent) == {"run/results.json": "new"}


def test_force_keeps_the_users_files(earlier):
    (earlier / "notes.txt").write_text("mine")
    (earlier / "model" / "card.md").write_text("mine")
    save(earlier, {"results.json": "new"}, force=True)
    assert contents(earlier) == {"results.json": "new", "notes.txt": "mine", "model/card.md": "mine"}


def test_a_users_file_of_our_name_is_never_replaced(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(OutputError, match="did not write it"):
        save(tmp_path, {"report.html": "new"}, force=True)
    assert contents(tmp_path) == {"report.html": "mine"}


def test_a_listing_cannot_reach_outside_its_folder(earlier):
    (earlier.parent / "thesis.txt").write_text("mine")
    (earlier / LISTING).write_text('["results.json", "../thesis.txt"]')
    save(earlier, {"results.json": "new"}, force=True)
    assert (earlier.parent / "thesis.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), OutputError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_full_disk_or_ctrl_c_leaves_earlier_results_whole(earlier, fault, raised):
    before = contents(earlier.parent)
    for folder in (earlier, earlier.parent / "fresh"):
        with pytest.raises(raised), whole_folder(folder, force=True) as stage:
            (stage / "results.json").write_text("half")
            raise fault
    with pytest.raises(raised), whole_file(earlier / "results.json", force=True) as path:
        path.write_text("half")
        raise fault
    assert contents(earlier.parent) == before
    assert list(earlier.parent.iterdir()) == [earlier]


def test_a_run_killed_while_saving_leaves_earlier_results_whole(earlier):
    script = (
        "import os, pathlib, signal, sys\n"
        "from ranpilot.io.folders import whole_folder\n"
        "with whole_folder(pathlib.Path(sys.argv[1]), force=True) as stage:\n"
        "    (stage / 'results.json').write_text('half')\n"
        "    os.kill(os.getpid(), signal.SIGKILL)\n"
    )
    assert subprocess.run([sys.executable, "-c", script, earlier]).returncode == -signal.SIGKILL
    assert contents(earlier) == {"results.json": "old", "model/model.onnx": "old"}
