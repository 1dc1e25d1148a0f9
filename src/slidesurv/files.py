"""Writes that appear whole or not at all, folder trees and locks, and the cache folder."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock
import platformdirs

from slidesurv.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_FORMULA_START = re.compile(r"'*[=+\-@\t\r]")


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with whole_file(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def guard_cell(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_START.match(cell) else cell


def unguard_cell(cell: str) -> str:
    """The inverse of `guard_cell`."""
    return cell[1:] if cell.startswith("'") and _FORMULA_START.match(cell) else cell


def write_csv(path: Path, table: "pd.DataFrame", *, float_format: str | None = None) -> None:
    guarded = table.rename(columns=guard_cell)
    for column in guarded.select_dtypes(exclude=["number", "bool"]):
        guarded[column] = guarded[column].map(guard_cell)
    write_text(path, guarded.to_csv(index=False, float_format=float_format, lineterminator="\n"))


def read_own_csv(path: Path) -> "pd.DataFrame":
    """The text of a table that `write_csv` wrote."""
    import pandas as pd

    return pd.read_csv(path, dtype=str, keep_default_na=False).map(unguard_cell)


def walk_tree(root: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Like `os.walk`, in order and through links, with each folder once and nothing hidden."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}. Fix its permissions, or move it.")

    def visible(names: list[str]) -> list[str]:
        return sorted(name for name in names if name[0] != "." and name not in ("__MACOSX", "lost+found"))

    seen = set()
    for name, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        if (real := Path(name).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = visible(folders)
        yield Path(name), folders, visible(files)


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Create `folder` and hold it for this process. The system frees the lock after a kill."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another slidesurv process is writing to {folder}. Wait for it, or choose another --out."
        ) from None
    try:
        yield
    finally:
        lock.release()


def cache_folder(kind: str) -> Path:
    """Where derived data of one kind is kept. It is safe to delete."""
    return Path(os.environ.get("SLIDESURV_CACHE") or platformdirs.user_cache_dir("slidesurv")) / kind


@contextmanager
def writing_cache(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to the cache, {folder}: {error.strerror or error}. "
            "Free some space, or set SLIDESURV_CACHE to another folder."
        ) from error


def digest(content: Any) -> str:
    """A short, stable name for settings or other JSON-like content."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:24]
