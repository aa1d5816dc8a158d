"""Writes results so that they appear whole or not at all, and never at the cost of a user's file."""

import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from uuid import uuid4

from ranpilot.core.errors import OutputError

LISTING = ".ranpilot.json"
"""Lists the files that ranpilot wrote in a folder: the only ones that `--force` may replace."""


def new_run_folder(name: str) -> Path:
    """Return an unused path under `runs/`."""
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    paths = (Path("runs", stem if number == 1 else f"{stem}-{number}") for number in count(1))
    return next(path for path in paths if not path.exists())


def check_folder(
    folder: Path, *, force: bool, names: Iterable[str] = ("results.json", "report.html")
) -> None:
    """Refuse a folder that these files could not be written to. Call it before long work too."""
    _check_parent(folder)
    ours = _listed(folder)
    if ours and not force:
        raise OutputError(
            f"{folder} holds earlier results. Choose another folder, or add --force to replace them."
        )
    for name in names:
        blocked = [part for part in Path(name).parents[:-1] if _is_obstacle(folder / part)]
        if blocked or (os.path.lexists(folder / name) and name not in ours):
            path = folder / (blocked[0] if blocked else name)
            raise OutputError(
                f"{path} is in the way, and ranpilot did not write it. Move it, or choose another folder."
            )


def check_file(path: Path, *, force: bool) -> None:
    """Refuse a file that could not be written, or that exists when not `force`."""
    _check_parent(path.parent)
    if path.is_dir():
        raise OutputError(f"{path} is a folder. Give a file name, such as {path / 'table.csv'}.")
    if path.exists() and not force:
        raise OutputError(f"{path} exists. Choose another name, or add --force to replace it.")


@contextmanager
def whole_file(path: Path, *, force: bool) -> Iterator[Path]:
    """Yield a path of the same name to write to; the file takes its place only if the block ends well."""
    check_file(path, force=force)
    with _stage(path.parent, path) as stage:
        yield stage / path.name
        (stage / path.name).replace(path)


@contextmanager
def whole_folder(folder: Path, *, force: bool) -> Iterator[Path]:
    """Yield an empty folder to fill; its files take their place only if the block ends well."""
    check_folder(folder, force=force)
    place = folder.resolve()
    ours = _listed(place)
    swap = not place.exists() or (_can_move(place) and _files(place) <= {*ours, LISTING})
    with _stage(place.parent if swap else place, folder) as stage:
        new = stage / "new"
        new.mkdir()
        yield new
        written = _files(new)
        check_folder(folder, force=force, names=written)
        (new / LISTING).write_text(json.dumps(sorted(written)), encoding="utf-8")
        if not place.exists():
            new.rename(place)
        elif swap and _files(place) <= {*ours, LISTING}:
            _swap(new, place, stage / "old")
        else:
            _merge(new, place, written, ours)


@contextmanager
def _stage(parent: Path, goal: Path) -> Iterator[Path]:
    stage = parent / f".ranpilot-{uuid4().hex[:12]}"
    try:
        stage.mkdir(parents=True)
        yield stage
    except OSError as error:
        raise OutputError(
            f"Cannot write {goal}: {error.strerror or error}. Earlier results are untouched; free some space or "
            "choose another place."
        ) from error
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _swap(new: Path, place: Path, old: Path) -> None:
    try:
        place.rename(old)
        new.rename(place)
    finally:
        if not place.exists():
            old.rename(place)


def _merge(new: Path, place: Path, written: set[str], ours: set[str]) -> None:
    """Move files in beside the user's own. All are complete by now, so only renames remain."""
    (new / "both").write_text(json.dumps(sorted(written | ours)), encoding="utf-8")
    (new / "both").replace(place / LISTING)
    for name in sorted(written, key=lambda name: name == "results.json"):
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        (new / name).replace(place / name)
    for name in ours - written:
        (place / name).unlink()
        with suppress(OSError):  # it still holds something
            (place / name).parent.rmdir()
    (new / LISTING).replace(place / LISTING)


def _files(folder: Path) -> set[str]:
    found = (
        path
        for path in folder.rglob("*")
        if path.is_symlink() or not path.is_dir() or not any(path.iterdir())
    )
    return {path.relative_to(folder).as_posix() for path in found}


def _listed(folder: Path) -> set[str]:
    """Return the listed files that still lie inside the folder."""
    try:
        names = {str(name) for name in json.loads((folder / LISTING).read_text(encoding="utf-8"))}
    except (OSError, ValueError, TypeError):
        return set()
    inside = folder.resolve()
    return {
        name for name in names if (folder / name).is_file() and inside in (folder / name).resolve().parents
    }


def _can_move(place: Path) -> bool:
    in_use = place == Path.cwd() or place in Path.cwd().parents or place.is_mount()
    return (place / LISTING).exists() and not in_use and os.access(place.parent, os.W_OK)


def _is_obstacle(path: Path) -> bool:
    return path.is_symlink() or (path.exists() and not path.is_dir())


def _check_parent(folder: Path) -> None:
    try:
        place = folder.resolve()
        nearest = next(path for path in (place, *place.parents) if path.exists())
    except (OSError, RuntimeError) as error:  # a name that is too long, or links in a circle
        raise OutputError(f"Cannot write to {folder}: {error}. Choose another place.") from error
    if not nearest.is_dir():
        raise OutputError(f"{nearest} is a file, so nothing can be written inside it. Choose another place.")
    if not os.access(nearest, os.W_OK):
        raise OutputError(f"{nearest} is not writable. Choose another place with -o.")
