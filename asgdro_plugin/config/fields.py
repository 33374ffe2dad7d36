"""How a hyperparameter is declared and checked. Whatever reads one declares it, in a ``Settings``."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from inspect import signature
from typing import Any, NamedTuple, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from asgdro_plugin.config.distributions import Choice, Distribution, Space
from asgdro_plugin.errors import UserError

Kind = TypeVar("Kind", bound="Settings")


class Traits(NamedTuple):
    """What a declaration says of a hyperparameter, beside its type, default and meaning."""

    distribution: Distribution | None = None
    known_as: Sequence[str] = ()
    """Names that users know from elsewhere, and that no spelling check would match with ours."""
    only_if: tuple[str, Sequence[Any]] | None = None
    """Another hyperparameter, and those of its values that give this one an effect."""
    affects_results: bool = True
    is_tuned: bool = True
    """False where runs that differ in it are different experiments, not points of one search."""
    null_is_off: bool = False
    """True where null is a value. Otherwise it leaves the default."""
    may_be_path: bool = False


def hparam(default: Any, meaning: str, **options: Any) -> Any:
    """Declare a hyperparameter.

    Args:
        default: A value, or a ``Choice`` that also says how a search draws it.
        meaning: One line for the help and the manual.
        **options: ``Traits``, and pydantic's limits such as ``ge``.
    """
    if unknown := options.keys() - {*signature(Field).parameters, *Traits._fields}:
        raise UserError(f"hparam takes no {min(unknown)}. Use pydantic's limits, such as ge, gt, le and lt.")
    choice = default if isinstance(default, Choice) else Choice(default)
    traits = {name: options.pop(name) for name in Traits._fields if name in options}
    extra: Any = {"traits": Traits(choice.distribution, **traits)}
    return Field(choice.default, description=meaning, json_schema_extra=extra, **options)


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
        return (field.json_schema_extra or {}).get("traits") or Traits()

    @classmethod
    @cache
    def declared(cls) -> Space:
        """Each hyperparameter's own default, which a data set or an algorithm may override."""
        fields = cls.model_fields.items()
        return {name: Choice(field.default, cls.traits(name).distribution) for name, field in fields}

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
