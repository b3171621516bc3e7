"""Files that appear whole or not at all, so that a failure never leaves a short one that looks whole."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path


def _replaceable(path: Path) -> bool:
    """Links, pipes and devices such as /dev/stdout are written in place, as is whatever we may not replace."""
    plain_or_new = not path.exists() or (path.is_file() and os.access(path, os.W_OK))
    return plain_or_new and not path.is_symlink() and os.access(path.parent, os.W_OK)


@contextlib.contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """Gives the place to write to, which takes the place of `path` if the block ends well."""
    if not _replaceable(path):
        yield path
        return
    draft = path.with_name(f".{os.urandom(8).hex()}.part")
    try:
        yield draft
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
