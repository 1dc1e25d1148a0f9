"""Finding slides in a folder tree, naming them, and telling when one has changed."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from slidesurv.errors import InputError, SlideError, name_some
from slidesurv.files import walk_tree
from slidesurv.slides import dicom_files

# Longest first, so that x.ome.tif is the slide x.
SUFFIXES = (
    *(".ome.tiff", ".ome.tif", ".ome.btf", ".ome.tf2", ".ome.tf8", ".tiff", ".tif", ".btf", ".tf2", ".tf8"),
    *(".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".czi", ".svslide", ".vms", ".vmu", ".avs"),
)
_HASHED_WHOLE_BYTES = 16 * 2**20
_NOT_TEXT = re.compile(r"[\ud800-\udfff]")


def find_slides(path: str | Path) -> dict[str, Path]:
    """Slide id to file, sorted by id, for one file or a folder tree."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a slide, or a folder of slides.")
    by_name = defaultdict(list)
    for name, file in _in_tree(path) if path.is_dir() else _named(path):
        name = unicodedata.normalize("NFC", name)
        # Ids become file names, and some file systems ignore letter case.
        by_name[name.casefold()].append((name, file))
    if not by_name:
        raise InputError(f"No slides in {path}. A slide's name ends in {', '.join(SUFFIXES[5:])} or .dcm.")
    # Guessing the encoding could match a slide to the wrong patient.
    if garbled := [ascii(str(same[0][1])) for name, same in by_name.items() if _NOT_TEXT.search(name)]:
        raise InputError(f"Slide names are not UTF-8: {name_some(garbled, 3)}. Rename them, or link to them.")
    clashes = [" and ".join(str(file) for _, file in same) for same in by_name.values() if len(same) > 1]
    if clashes:
        raise InputError(f"Slides share a name: {name_some(clashes, 3)}. Rename or remove one of each.")
    return dict(sorted(same[0] for same in by_name.values()))


def _named(file: Path) -> Iterator[tuple[str, Path]]:
    if file.suffix.lower() in dicom_files.SUFFIXES:
        slides = list(_dicom_slides(file.parent))
        matching = [slide for slide in slides if file in slide[1]] or slides[: len(slides) == 1]
        yield from ((name, files[0]) for name, files in matching)
    elif suffix := next((end for end in SUFFIXES if file.name.lower().endswith(end)), None):
        yield file.name[: -len(suffix)], file


def _dicom_slides(folder: Path) -> Iterator[tuple[str, list[Path]]]:
    series = dicom_files.series_in(folder)
    for uid, files in series.items():
        # A header's text must not become a path.
        safe = "".join(letter if letter.isalnum() or letter in "-. " else "_" for letter in uid)
        yield folder.resolve().name if len(series) == 1 else safe, files


def _in_tree(root: Path) -> Iterator[tuple[str, Path]]:
    for folder, _, names in walk_tree(root):
        files = [folder / name for name in names]
        others = [file for file in files if file.suffix.lower() not in dicom_files.SUFFIXES]
        for file in others:
            yield from _named(file)
        if len(others) < len(files):
            yield from ((slide_id, series[0]) for slide_id, series in _dicom_slides(folder))


def _parts(path: Path) -> list[Path]:
    """Every file that holds part of the slide."""
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in dicom_files.SUFFIXES:
        return dicom_files.files_of_series(path)
    if suffix == ".mrxs":
        return [path, *sorted(path.with_suffix("").glob("*.*"))]
    if suffix in (".vms", ".vmu"):
        return sorted(file for file in path.parent.glob("*.*") if file.name.startswith(path.stem))
    return [path]


def slide_fingerprint(path: str | Path) -> str:
    """A digest of a small file's bytes; of a large file's size, modification time and first bytes."""
    digest = hashlib.sha256()
    try:
        for part in _parts(Path(path)):
            status = part.stat()
            small = status.st_size <= _HASHED_WHOLE_BYTES
            digest.update(f"{status.st_size} {0 if small else status.st_mtime_ns}".encode())
            with part.open("rb") as file:
                digest.update(file.read(-1 if small else 2**16))
    except OSError as error:
        raise SlideError(f"Cannot read the file: {error.strerror}.") from error
    return digest.hexdigest()[:24]
