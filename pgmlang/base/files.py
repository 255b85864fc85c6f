"""Reading users' files, writing ours, and finding what ships with the package."""

import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO, cast

from pgmlang.base.errors import DataError

MAX_FILE_MEGABYTES = 512
MAX_MODEL_MEGABYTES = 64  # of a .pgm file, whose every statement becomes objects


def format_suffix(path: Path) -> str:
    """The ending that names a file's format: `.bif` for `Alarm.BIF.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def opened(path: Path, contents: bytes | None = None) -> Iterator[BinaryIO]:
    """A file to read, unpacked if its name ends in `.gz`, or its `contents` if they are at hand."""
    try:
        if contents is not None:
            yield io.BytesIO(contents)
            return
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield cast(BinaryIO, file)
    except UnicodeError:
        raise DataError(f"{path} is not UTF-8 text", hint="save it as UTF-8") from None
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise DataError(f"cannot read {path}: {_cause(error)}") from None


def read_bytes(path: Path, megabytes: int = MAX_FILE_MEGABYTES) -> bytes:
    with opened(path) as file:
        pieces = list(islice(iter(lambda: file.read(1 << 20), b""), megabytes + 1))
    if len(pieces) > megabytes:
        raise DataError(f"{path} holds more than the limit of {megabytes} MB")
    return b"".join(pieces)


def read_text(path: Path, megabytes: int = MAX_FILE_MEGABYTES) -> str:
    """A UTF-8 file's text, with every line ending in a plain line feed."""
    return text_of(read_bytes(path, megabytes), path)


def text_of(contents: bytes, path: Path) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(contents), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(f"{path}:{line}: this is not UTF-8 text", hint="save it as UTF-8") from None


@contextmanager
def atomic_output(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` only once the block has ended without error."""
    final = path.resolve()
    draft = final.with_name(f".{final.name}.{os.urandom(4).hex()}.tmp")
    try:
        if final.exists() and not final.is_file():  # a device or a pipe must not be replaced
            with final.open("wb") as file:
                yield file
            return
        with draft.open("xb") as file:
            if final.exists():
                draft.chmod(final.stat().st_mode)
            yield file
        draft.replace(final)
    except OSError as error:
        raise DataError(f"cannot write {path}: {_cause(error)}") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def shipped(folder: str) -> Path:
    """`grammar` or `stdlib`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def cache_folder() -> Path:
    """Where work is kept between runs: `PGMLANG_CACHE`, or the user's cache folder."""
    import platformdirs

    return Path(os.environ.get("PGMLANG_CACHE") or platformdirs.user_cache_path("pgmlang"))


def _cause(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error).lower()


def write_bytes(path: Path, contents: bytes) -> None:
    """Write a whole file atomically, packed if its name ends in `.gz`."""
    if path.suffix.lower() == ".gz":
        contents = gzip.compress(contents, compresslevel=6, mtime=0)
    with atomic_output(path) as file:
        file.write(contents)


def read_checked(path: Path, seed: int) -> bytes | None:
    """What `write_checked` kept with this seed, unless it is absent or damaged."""
    with suppress(OSError, ValueError):
        checksum, _, contents = path.read_bytes().partition(b"\n")
        if int(checksum) == zlib.crc32(contents, seed):
            return contents
    return None


def write_checked(path: Path, seed: int, contents: bytes) -> None:
    """Keep something for later runs, if the disk allows."""
    with suppress(OSError, DataError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(path, b"%d\n%s" % (zlib.crc32(contents, seed), contents))
