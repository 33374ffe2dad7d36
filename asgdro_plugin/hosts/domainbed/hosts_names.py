"""The hyperparameters that a checkout has itself, found in its source since a trial run could download."""

import ast
import sys
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path

HOLDERS = ("hparams", "hparam")  # How the name of what holds them ends.


def known_to_host() -> frozenset[str]:
    """Every name that it defines or reads."""
    files = [file for root in _roots() for file in (*_sources(root), root.parent / "train_all.py")]
    return frozenset(name for file in files for name, _ in _uses(file))


def read_by_host(part: str = "") -> frozenset[str]:
    """The names that a module or package of it reads, or any does. A script may only be logging one."""
    places = [(file, file.relative_to(root).parts[0]) for root in _roots() for file in _sources(root)]
    files = [file for file, top in places if (Path(top).stem == part if part else top != "scripts")]
    return frozenset(name for file in files for name, is_read in _uses(file) if is_read)


def _roots() -> list[Path]:
    return [Path(place).absolute() for place in getattr(sys.modules.get("domainbed"), "__path__", ())]


@cache
def _sources(root: Path) -> list[Path]:
    """Only two levels, since data and results are often kept below."""
    return [file for file in (*root.glob("*.py"), *root.glob("*/*.py")) if file.parent != root / "test"]


@cache
def _uses(file: Path) -> frozenset[tuple[str, bool]]:
    try:
        source = file.read_bytes()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Importing it shows them.
            nodes = ast.walk(ast.parse(source if b"hparam" in source else b""))
    except (OSError, SyntaxError, ValueError):
        return frozenset()
    return frozenset(use for node in nodes for use in _uses_in(node))


def _uses_in(node: ast.AST) -> Iterator[tuple[str, bool]]:
    """Each name, and whether it is read there rather than defined."""
    match node:
        case ast.Subscript(holder, ast.Constant(str(name)), context) | ast.Attribute(
            holder, name, context
        ) if _holds_hparams(holder):
            yield name, isinstance(context, ast.Load)
        case ast.Call(
            ast.Attribute(holder, "get" | "pop" | "setdefault"), [ast.Constant(str(name)), *_]
        ) | ast.Call(ast.Name("getattr"), [holder, ast.Constant(str(name)), *_]) if _holds_hparams(holder):
            yield name, True
        case ast.Call(definer, [ast.Constant(str(name)), *_]) if _holds_hparams(definer):
            yield name, False


def _holds_hparams(node: ast.AST) -> bool:
    return str(getattr(node, "id", None) or getattr(node, "attr", "")).endswith(HOLDERS)
