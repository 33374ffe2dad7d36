"""How a hyperparameter is declared, checked and drawn. Whatever reads one declares it, in a ``Settings``."""

import json
from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from typing import Any, NamedTuple, TypeVar, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from asgdro_plugin.errors import UserError
from asgdro_plugin.seeding import seed_hash

Kind = TypeVar("Kind", bound="Settings")


class Choice(NamedTuple):
    """A hyperparameter's default, and how a random search draws it (None: it does not)."""

    default: Any
    draw: Callable[[np.random.RandomState], Any] | None = None

    def drawn(self, name: str, seed: int) -> Any:
        return self.default if self.draw is None else self.draw(np.random.RandomState(seed_hash(seed, name)))


Space = Mapping[str, Choice]


class Traits(NamedTuple):
    choice: Choice | None = None
    """None keeps the name out of a run's records until something sets it."""
    known_as: Sequence[str] = ()
    """Names that users know from elsewhere, and that no spelling check would match with ours."""
    only_if: tuple[str, Sequence[Any]] | None = None
    """Another hyperparameter, and those of its values that give this one an effect."""
    affects_results: bool = True
    is_tuned: bool = True
    """False where runs that differ in it are different experiments, not points of one search."""
    null_is_off: bool = False
    """Otherwise null leaves the default."""
    may_be_path: bool = False


def hparam(default: Any, meaning: str, **limits: Any) -> Any:
    """A hyperparameter that every run records. ``default`` may be a ``Choice``. ``limits`` are pydantic's."""
    if unknown := limits.keys() - {*signature(Field).parameters, *Traits._fields}:
        raise UserError(f"hparam takes no {min(unknown)}. Use pydantic's limits, such as ge, gt, le and lt.")
    choice = default if isinstance(default, Choice) else Choice(default)
    return option(choice.default, meaning, choice=choice, **limits)


def option(default: Any, meaning: str, **more: Any) -> Any:
    """One that is recorded only when set. Stored runs rely on its default, so that must never change."""
    traits: Any = {"traits": Traits(**{name: more.pop(name) for name in Traits._fields if name in more})}
    return Field(default, description=meaning, json_schema_extra=traits, **more)


class Settings(BaseModel):
    """One reader's checked share of the flat object that users pass."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, str_min_length=1, defer_build=True)

    @classmethod
    def of(cls: type[Kind], hparams: Mapping[str, Any], remedy: str = "Correct it in --hparams.") -> Kind:
        try:
            return cls.model_validate(dict(hparams))
        except ValidationError as error:
            problems = [
                "".join(f"Hyperparameter {name} is {issue['input']!r}: " for name in issue["loc"][:1])
                + f"{issue['msg'].replace('Input', 'it').removeprefix('Value error, ').rstrip('.')}."
                for issue in error.errors()
            ]
            raise UserError(" ".join([*problems, remedy])) from None

    @classmethod
    def names(cls) -> set[str]:
        return set(cls.model_fields)

    @classmethod
    def traits(cls, name: str) -> Traits:
        field: Any = cls.model_fields[name]
        return (field.json_schema_extra or {}).get("traits") or Traits(Choice(field.default))

    @classmethod
    def recorded(cls) -> dict[str, Choice]:
        return {name: choice for name in cls.model_fields if (choice := cls.traits(name).choice)}

    def inert(self) -> set[str]:
        """Names that other settings leave without effect."""
        conditions = {name: self.traits(name).only_if for name in self.names()}
        return {n for n, needs in conditions.items() if needs and getattr(self, needs[0]) not in needs[1]}

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_true_for_a_number(cls, value: Any, info: Any) -> Any:
        kind = cls.model_fields[info.field_name].annotation
        if isinstance(value, bool) and bool not in (kind, *get_args(kind)):
            raise ValueError("it is not a switch, so true and false do not apply")
        return value


def parse_json(text: str | None, *, source: str = "--hparams", refuse_repeats: bool = True) -> dict[str, Any]:
    """A flag's JSON object."""
    example = """Write one JSON object, in single quotes for the shell: '{"name": 0.5}'"""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, value in pairs:
            if refuse_repeats and name in values and values[name] != value:
                raise UserError(f"{source} gives {name!r} two values. Keep one.")
            values[name] = value
        return values

    try:
        parsed = json.loads(text or "{}", object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{source} is not valid JSON: {error.msg} at character {error.pos + 1} of {text}. {example}"
        ) from None
    if not isinstance(parsed, dict):
        raise UserError(f"{source} is {text}, not a JSON object. {example}")
    return parsed


def fixed(**defaults: Any) -> dict[str, Choice]:
    return {name: Choice(default) for name, default in defaults.items()}


def one_of(default: Any, *values: Any) -> Choice:
    return Choice(default, lambda random: values[random.choice(len(values))])


def between(default: float, low: float, high: float) -> Choice:
    return Choice(default, lambda random: random.uniform(low, high))


def power_of_ten(default: float, low: float, high: float) -> Choice:
    return Choice(default, lambda random: 10 ** random.uniform(low, high))


def power_of_two(default: int, low: float, high: float) -> Choice:
    return Choice(default, lambda random: int(2 ** random.uniform(low, high)))


def draw(space: Space, hparams_seed: int, trial_seed: int) -> dict[str, Any]:
    """The defaults for ``hparams_seed`` 0, and otherwise the draw that DomainBed would make."""
    if hparams_seed == 0:
        return {name: choice.default for name, choice in space.items()}
    seed = seed_hash(hparams_seed, trial_seed)
    return {name: choice.drawn(name, seed) for name, choice in space.items()}
