"""Reading a text file that a user saved."""

import json
from pathlib import Path

from bs4 import UnicodeDammit

from asgdro_plugin.errors import UserError, warn_once

LEGACY = "windows-1252"


def read_text(path: Path, unpacked: bytes | None = None) -> str:
    """With plain line ends. Encodings are tried in order: a statistical guess may garble valid UTF-8."""
    content = path.read_bytes() if unpacked is None else unpacked
    decoded = UnicodeDammit(content, user_encodings=[json.detect_encoding(content), LEGACY])
    if content and not str(decoded.original_encoding).startswith(("utf", LEGACY)):
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    if decoded.original_encoding == LEGACY:
        # One stray byte would garble every other accent. A line may be valid UTF-8 by chance.
        lines = [(i, line) for i, line in enumerate(content.splitlines(), 1) if not line.isascii()]
        stray = [i for i, line in lines if "\ufffd" in line.decode(errors="replace")]
        if stray and 10 * len(lines) > 11 * len(stray):
            raise UserError(f"Line {stray[0]} of {path} is not UTF-8, though others are. Retype that line.")
        warn_once(f"{path} is not UTF-8, so it is read as Windows-1252. If it is neither, save it as UTF-8.")
    return (decoded.unicode_markup or "").replace("\r\n", "\n").replace("\r", "\n")
