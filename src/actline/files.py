"""Reads text as people save it, and writes files whole or not at all."""

import contextlib
import errno
import glob
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from actline.errors import InputError, log
from actline.limits import MAX_FILE_BYTES, MAX_TEXT_BYTES, MEBIBYTE, check_size

StrPath = str | os.PathLike[str]

_PARTIAL = ".partial"


def unreadable(path: Path, error: OSError) -> InputError:
    if isinstance(error, FileNotFoundError):
        return InputError(f"{path}: no such file or folder. Check the path.")
    if isinstance(error, IsADirectoryError):
        return InputError(f"{path} is a folder, where a file is needed.")
    return InputError(f"{path} can't be read: {error.strerror}. Check the path and permissions.")


def is_out_of_space(error: BaseException) -> bool:
    """Whether a write met a full disk, a quota or a limit on the size of files."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def read_bytes(path: Path, most: int = MAX_FILE_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            check_size(path, size, most)
            parts = [file.read(size)]
            while part := file.read(MEBIBYTE):  # a pipe has no size
                parts.append(part)
                check_size(path, size := size + len(part), most)
    except OSError as error:
        raise unreadable(path, error) from None
    return b"".join(parts)


def read_text(path: Path, most: int = MAX_TEXT_BYTES) -> str:
    """The file's text with \\n for line ends, whichever way an editor or spreadsheet saved it."""
    return decode_text(path, read_bytes(path, most))


def detect_encoding(raw: bytes) -> str:
    """Name the encoding of some text, among those that today's systems save in."""
    if raw.isascii():  # chardet would also guess the language, which is slow and of no use
        return "utf-8"
    import chardet

    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(raw, encoding_era=era, max_bytes=len(raw) + 1, prefer_superset=True)
    return found["encoding"] or "utf-8"


def decode_text(path: Path, raw: bytes) -> str:
    text = None
    with contextlib.suppress(UnicodeDecodeError):
        text = raw.decode(detect_encoding(raw))
    if text is None or "\0" in text:
        raise InputError(f"{path} is not a text file in a known encoding. Save it as UTF-8 text.")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.removesuffix("\x1a")  # the end-of-file mark of old Windows tools


def read_numbered_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that aren't blank, stripped, each with its number in the file."""
    lines = enumerate(map(str.strip, read_text(path).split("\n")), 1)
    return [(number, line) for number, line in lines if line]


def read_json(path: Path) -> dict[str, Any]:
    """A JSON file that actline wrote."""
    raw = read_bytes(path, MAX_TEXT_BYTES)
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(raw), dict):
            return document
    raise InputError(f"{path} is damaged or cut short. Restore it from a copy.")


def read_versioned(path: Path, version: int) -> dict[str, Any]:
    """As `read_json`, refusing a later format than `version`."""
    document = read_json(path)
    if "format_version" not in document:
        raise InputError(f"{path} was not written by actline: it has no format_version.")
    check_version(path, document["format_version"], version)
    return document


def check_version(path: Path, found: object, version: int) -> None:
    if not isinstance(found, int):
        raise InputError(f"{path}: format_version is {found!r}. Give the number {version}.")
    if found > version:
        raise InputError(
            f"{path} has format version {found}, and this actline reads up to {version}. "
            "Upgrade actline."
        )


def visible_files(folder: Path) -> list[Path]:
    """The files in a folder, by name, less what file managers and editors leave behind."""
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise unreadable(folder, error) from None
    return [path for path in entries if not _is_litter(path.name) and not path.is_dir()]


def is_vacant(folder: Path) -> bool:
    """Whether an output folder is yet to be made, or holds nothing but litter."""
    if not folder.is_dir():
        return not folder.exists()
    return all(_is_litter(path.name) and not path.is_dir() for path in folder.iterdir())


def _is_litter(name: str) -> bool:
    return (
        name.startswith((".", "~$"))
        or name.endswith("~")
        or name.lower() in ("thumbs.db", "desktop.ini")
    )


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if is_out_of_space(error):
            raise
        raise InputError(
            f"{path} can't be made a folder: {error.strerror}. Choose another output path."
        ) from None


def write_bytes(path: Path, content: bytes) -> None:
    with replace_file(path) as file:
        file.write(content)


@contextlib.contextmanager
def replace_file(path: Path) -> Iterator[IO[bytes]]:
    """Replace `path` in one step, so that a crash or a full disk leaves the old file or the new."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, where a file is needed. Choose another output path.")
    # /dev/stdout may be a link to a plain file, and the rename would replace the link.
    if (path.exists() and not path.is_file()) or path.parent == Path("/dev"):
        raise InputError(f"{path} is a device or a pipe. Give the name of a file to write.")
    make_folder(path.parent)
    # Not the process's id, which a writer on another machine may have too.
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}{_PARTIAL}")
    try:
        with blame_file(path):
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def blame_file(path: Path) -> Iterator[None]:
    """The system's error for a failed write names no file, so this adds it."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def remove_partial_files(folder: Path, of: str | None = None) -> None:
    """Clear away what a killed writer left: anywhere under a folder, or `of` one file in it.

    Only for files that no one else is writing.
    """
    for path in list(folder.glob(f".{of}.*{_PARTIAL}" if of else f"**/.*{_PARTIAL}")):
        if path.is_file():
            path.unlink()


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, document: Any) -> None:
    write_text(path, json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


@contextlib.contextmanager
def replace_folder(path: Path) -> Iterator[Path]:
    """An empty folder to fill, which takes the place of `path` if the block succeeds."""
    path = path.resolve()
    partial = path.with_name(f".{path.name}{_PARTIAL}")
    previous = path.with_name(f".{path.name}.previous")

    def settle() -> None:
        """Between the two renames there is no `path`, and the old folder must then come back."""
        shutil.rmtree(partial, ignore_errors=True)
        if previous.exists():  # it is renamed to be deleted, so that `previous` is always whole
            previous.rename(partial if path.exists() else path)
            shutil.rmtree(partial, ignore_errors=True)

    settle()  # after a writer that was killed
    make_folder(partial)
    try:
        yield partial
        if path.exists():
            path.rename(previous)
        partial.rename(path)
    finally:
        settle()


def user_path(path: StrPath) -> Path:
    """Turn a caller's path into a Path, reading a leading `~` as the home folder."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own refuses a name such as ~x.csv)


# --- Locks between processes. The system frees a lock when its holder dies, however that happens.


_SECONDS_OF_SILENCE = 2


@contextlib.contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Wait until no one else is writing a file or folder, and keep others from it for the block."""
    import filelock  # it brings in asyncio, which scoring has no need to wait for

    make_folder(path.parent)
    lock = filelock.FileLock(lock_file(path))
    try:
        held = lock.acquire(timeout=_SECONDS_OF_SILENCE)
    except filelock.Timeout:
        log.info("Waiting for another process, which is writing %s", path)
        held = lock.acquire()
    with held:
        remove_partial_files(path.parent, of=glob.escape(path.name))
        yield


def lock_file(path: Path) -> Path:
    """That by which `sole_writer` holds `path`."""
    return path.with_name(f".{path.name}.lock")


def try_lock(file: Path) -> contextlib.AbstractContextManager[object] | None:
    """The lock, held until the end of its `with` block, or None if another process has it."""
    import filelock

    try:
        return filelock.FileLock(file).acquire(blocking=False)
    except filelock.Timeout:
        return None
