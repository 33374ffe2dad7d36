"""What the names in users' data mean: which are splits, which are one name, and how they are ordered."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from functools import lru_cache

_SPELLINGS = ("train training trainval", "val valid validation dev crossval eval evaluation", "test testing")
SPLIT_OF = {name: split for split, names in enumerate(_SPELLINGS) for name in names.split()}
TRAIN, VAL, TEST = range(3)
DIGIT_OF = {"False": "0", "True": "1"}
_WORDS = "|".join(sorted(SPLIT_OF, key=len, reverse=True))
_SPLIT_IN_NAME = re.compile(rf"(|.*[\W_\d])({_WORDS})((?:set|data)?(?:[\W_\d].*)?)", re.S)
_FILLERS = re.compile(r"(data)?sets?|data|images?|imgs?|split|seg|[\W_\d]")
_BESIDE_SPLITS = re.compile(r"full|all|extra|pred(ict(ions?)?)?|unlabell?ed|unsup")


def split_in(name: str) -> tuple[int, str] | None:
    """The split that a file or folder is named for, and what else the name says, as ``photo_train`` does."""
    found = _SPLIT_IN_NAME.fullmatch(re.sub(r"(?<=[a-z])(?=[A-Z])(?!Val)", "_", name).casefold())
    if found is None:
        return None
    rest = "_".join(filter(None, (part.strip(" _-.") for part in (found[1], found[3]))))
    return SPLIT_OF[found[2]], rest if _FILLERS.sub("", rest) else ""


def split_named(name: str) -> int | None:
    """Where the name says no more than that, as ``Training``, ``test_set`` and ``val2017`` do."""
    found = split_in(name)
    return found[0] if found and not found[1] else None


def are_splits(names: Collection[str]) -> bool:
    others = [name for name in names if split_named(name) is None]
    spare = all(_BESIDE_SPLITS.fullmatch(_FILLERS.sub("", name.casefold())) for name in others)
    return spare and len(others) < len(names)


def may_be_splits(names: Collection[str]) -> bool:
    """One alone tells nothing: a train is a vehicle too."""
    found = set(filter(None, map(split_in, names)))
    return any((TRAIN, rest) in found for split, rest in found if split != TRAIN)


def whole_number(name: str) -> str:
    """pandas writes 1 as 1.0 in a column that has had a gap, and keyboards have other digits and signs."""
    plain = name if name.isascii() else unicodedata.normalize("NFKC", name).replace("\N{MINUS SIGN}", "-")
    return found[1] if (found := re.fullmatch(r"(-?\d+)(\.0+|,0)?", plain)) else name


@lru_cache(2**16)
def however_saved(name: str) -> str:
    """Also within a group's name. A spreadsheet writes TRUE, pandas True and JSON true."""
    parts = re.split(r"(, | = )", name)
    return "".join(p.lower() if p.lower() in ("true", "false") else whole_number(p) for p in parts)


def canonical(name: str) -> str:
    """The one spelling of a truth value, a number or a day. A leading zero marks a code, which stays."""
    if name.lower() in ("true", "false"):
        return name.capitalize()
    if found := re.fullmatch(r"(-?(?:0|[1-9]\d*)\.\d*[1-9])0*|(\d{4}-\d\d-\d\d)[ T]00:00:00(?:\.0+)?", name):
        return found[1] or found[2]
    return whole_number(name)


def without_zeros(name: str) -> str:
    """A column of codes loses its leading zeros where it is taken for numbers."""
    return (name.lstrip("0") or "0") if name.isdecimal() else name


class Spelling:
    """Turns a name into the known one that it stands for, or else into its canonical form."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._known = dict.fromkeys(known)
        forms = {canonical(name): name for name in self._known}
        self._forms = {digit: forms[word] for word, digit in DIGIT_OF.items() if word in forms}
        self._forms |= {without_zeros(plain): name for plain, name in forms.items()} | forms

    def __call__(self, name: str) -> str:
        if name in self._known:
            return name
        plain = canonical(name)
        return self._forms.get(plain, self._forms.get(without_zeros(plain), plain))


def in_order(names: Collection[str]) -> list[str]:
    """Numbers by their value, also within names, so that 2 comes before 10."""
    if all(re.fullmatch(r"[+-]?\d+(\.\d+)?", name) for name in names):
        return sorted(names, key=lambda name: (float(name), name))
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(30), name), name))
