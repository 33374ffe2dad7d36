"""Which level of a folder of images is the split, the domain and the class."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from asgdro_plugin.data.names import TEST, are_splits, may_be_splits, split_in, split_named
from asgdro_plugin.data.readers.image_files import ANY_SUFFIX, images_by_folder
from asgdro_plugin.errors import UserError, some_of, warn_once

SPLIT, DOMAIN, CLASS, ANY = "split", "domain", "class", "*"
Place = tuple[str, ...]
"""A folder, by the names that lead to it from the root."""
Tree = Mapping[Place, list[str]]


class Folder(NamedTuple):
    domain: str
    label: str
    """Empty for test images that lie in no class's folder."""
    split: int | None
    files: list[str]


@dataclass(frozen=True)
class Layout:
    root: Path
    roles: Place
    """For each level. A word that is no role is the name of the one folder that is read there."""
    folders: list[Folder]

    def __str__(self) -> str:
        return "/".join(self.roles)

    @property
    def holds_out_domains(self) -> bool:
        """Splits that lie above the domains say already what is tested."""
        return next((role for role in self.roles if role in (SPLIT, DOMAIN)), None) == DOMAIN

    @property
    def domains(self) -> list[str]:
        return sorted({folder.domain for folder in self.folders})


class NoClasses(UserError):
    """The images are in no class folders."""


def read_layout(root: Path, stated: str | None) -> Layout:
    tree = _tree(root)
    roles = _stated_roles(stated) if stated else _guessed_roles(root, tree)
    folders = sorted(_folders(root, tree, roles), key=lambda folder: folder[:2])
    if not any(folder.label for folder in folders):
        raise UserError(
            f"{root} has no image where --layout {'/'.join(roles)} would put one. Its images lie as in "
            f"{next(iter(tree.values()))[0]}. Give a word for each level: split, domain, class, or *."
        )
    return Layout(root, roles, folders)


def _tree(root: Path) -> Tree:
    by_folder, first_path = images_by_folder(root, ANY_SUFFIX), dict[Path, str]()
    if not by_folder:
        raise NoClasses(f"{root} holds no images. Give a table, or a folder such as {root}/<class>/<image>.")
    for folder in by_folder:
        if (twin := first_path.setdefault(Path(folder).resolve(), folder)) != folder:
            raise UserError(f"A link makes {twin} and {folder} one folder, to count twice. Remove the link.")
    tree = {Path(folder).relative_to(root).parts: files for folder, files in by_folder.items()}
    children = _children(tree)

    def is_doubled(place: Place) -> bool:
        """Unpacking often gives train/train."""
        return len(place) > 1 and children[place[:-1]] == {place[-2]} and place[:-1] not in tree

    return {
        tuple(name for i, name in enumerate(place) if not is_doubled(place[: i + 1])): files
        for place, files in tree.items()
    }


def _children(places: Collection[Place]) -> dict[Place, set[str]]:
    children = defaultdict(set)
    for place in places:
        for level, name in enumerate(place):
            children[place[:level]].add(name)
    return children


def _main_places(tree: Tree) -> list[Place]:
    """The topmost folders with more images of their own than beneath them. A stray preview makes none."""
    beneath = Counter[Place]()
    for place, files in tree.items():
        beneath.update({place[:level]: len(files) for level in range(len(place))})
    full = {place for place, files in tree.items() if len(files) >= beneath[place]}
    return sorted(place for place in full if not any(place[:level] in full for level in range(len(place))))


def _stated_roles(stated: str) -> Place:
    words = [word.strip(" <>") for word in stated.replace("\\", "/").strip("/").split("/")]
    aliases = {role: role for role in (SPLIT, DOMAIN, CLASS)} | {"group": DOMAIN, "label": CLASS}
    roles = tuple(aliases.get(word.lower(), word) for word in words)
    roles = roles[:-1] if roles[-1].lower() == "image" else roles
    if roles.count(CLASS) != 1 or roles.count(DOMAIN) > 1 or roles.count(SPLIT) > 1:
        raise UserError(f"--layout is {stated!r}. Name each level, and class once, as in domain/split/class.")
    return roles


def _guessed_roles(root: Path, tree: Tree) -> Place:
    places = _main_places(tree)

    def names_at(level: int) -> list[str]:
        return sorted({place[level] for place in places if len(place) > level})

    def unclear(cause: str, *readings: Sequence[str]) -> UserError:
        def classes(roles: Sequence[str]) -> str:
            named = [dict(zip(roles, place, strict=False)) for place in tree if len(place) >= len(roles)]
            read = (names for names in named if SPLIT not in names or _split_of(names[SPLIT]) is not None)
            return some_of(sorted({names[CLASS] for names in read}))

        shown = (f"--layout '{'/'.join(roles)}' makes the classes {classes(roles)}" for roles in readings)
        return UserError(f"{root} can be read in two ways, as {cause}. Choose one: {', and '.join(shown)}.")

    levels = range(max(map(len, places)))
    split = next((i for i in levels if are_splits(names_at(i)) or may_be_splits(names_at(i))), None)
    is_clear = split is None or are_splits(names_at(split))
    if split is not None:  # Test images often lie in no class's folder.
        training = [place for place in places if split < len(place) and split_named(place[split]) == 0]
        places = (training or places) if is_clear else places
    depth = min(map(len, places))
    is_uneven = depth < max(map(len, places))
    roles = [SPLIT if i == split else names_at(i)[0] if len(names_at(i)) == 1 else ANY for i in range(depth)]
    roles = [ANY if i != split and role in (SPLIT, DOMAIN, CLASS) else role for i, role in enumerate(roles)]
    free = [i for i in range(depth) if i != split and len(names_at(i)) > 1]

    def reading(**level_of: int) -> list[str]:
        role_at = {level: role.rstrip("_") for role, level in level_of.items()}
        words = [role_at.get(i, roles[i] if i < depth else ANY) for i in range(len(levels) + 1)]
        return words[: max(*role_at, split or 0) + 1]

    if not free and not is_uneven:
        raise NoClasses(
            f"{root.joinpath(*places[0])} has no class folders. Put the images in one for each class, "
            "or list them in a table."
        )
    if split is not None and not is_clear:
        cause, above = f"its folders {some_of(names_at(split))} may be splits", [i for i in free if i < split]
        is_last = split == levels[-1] and above
        domain = {"domain": above[0]} if above and not is_last else {}
        as_splits = reading(**domain, split=split, class_=above[-1] if is_last else split + 1)
        other = reading(domain=above[0], class_=split) if above else reading(domain=split, class_=split + 1)
        raise unclear(cause, as_splits, other)
    if len(free) < 2 and is_uneven:
        shallow, top = root.joinpath(*min(places, key=len)), (free or [depth])[0]
        deeper = reading(domain=top, class_=depth) if free else reading(class_=levels[-1])
        raise unclear(f"{shallow} has no class folders while others have", reading(class_=top), deeper)
    if len(free) == 1:
        return tuple(reading(class_=free[0]))
    usual = reading(domain=free[0], class_=free[1])
    pairs = {(place[free[0]], place[free[1]]) for place in places}
    if len(pairs) == len(names_at(free[1])):
        raise unclear("no class would be in two domains", usual, reading(class_=free[0]))
    if "images" in names_at(free[1]):
        raise unclear("images is an odd class", usual, [*reading(class_=free[0]), "images"])
    beneath = [frozenset(names) for place, names in _children(places).items() if len(place) == free[-1]]
    if len(free) > 2 and len(frozenset.intersection(*beneath)) > 1:
        raise unclear("it has a level too many", usual, reading(domain=free[-2], class_=free[-1]))
    return tuple(usual)


def _split_of(name: str) -> int | None:
    return (split_in(name) or [None])[0]


def _folders(root: Path, tree: Tree, roles: Place) -> Iterator[Folder]:
    left_out: list[str] = []
    taken: dict[tuple[Place, int], str] = {}
    for place, files in tree.items():
        name_of = dict(zip(roles, place, strict=False))
        split = _split_of(name_of.get(SPLIT, ""))
        is_elsewhere = any(role not in (SPLIT, DOMAIN, CLASS, ANY, name) for role, name in name_of.items())
        is_unlabelled = split == TEST and CLASS not in name_of
        if (
            is_elsewhere
            or (SPLIT in roles and split is None)
            or (len(place) < len(roles) and not is_unlabelled)
        ):
            left_out += files
            continue
        if split is not None:
            above, name = place[: roles.index(SPLIT)], name_of[SPLIT]
            if (twin := taken.setdefault((above, split), name)) != name:
                raise UserError(
                    f"{twin} and {name} in {root.joinpath(*above)} are one split. "
                    "Keep one, or if they are domains, say so with --layout."
                )
        yield Folder(name_of.get(DOMAIN, ""), name_of.get(CLASS, ""), split, files)
    if 0 < len(left_out) < sum(map(len, tree.values())):
        warn_once(
            f"{len(left_out):,} image(s) lie outside {root}{os.sep}{'/'.join(roles)}, and are left out: "
            f"{some_of(left_out[:1])}{' and others' * (len(left_out) > 1)}."
        )
