"""Reading a text file that a user saved."""

import io
import json
from pathlib import Path

from bs4 import UnicodeDammit


def decoded(content: bytes) -> str:
    """With plain line ends. Encodings are tried in order: a statistical guess may garble valid UTF-8."""
    text = UnicodeDammit(content, user_encodings=[json.detect_encoding(content), "windows-1252"])
    return io.IncrementalNewlineDecoder(None, translate=True).decode(text.unicode_markup or "", final=True)


def read_text(path: Path) -> str:
    return decoded(path.read_bytes())
