import json
import shlex
from collections.abc import Mapping
from dataclasses import fields
from pkgutil import resolve_name
from typing import get_type_hints

import pytest
import tyro

from asgdro_plugin.cli.guide import GUIDES
from asgdro_plugin.cli.main import COMMANDS
from asgdro_plugin.methods.registry import ALGORITHMS
from tests.support import OWN_METHOD


def flags_by_command(program="asgdro", commands=COMMANDS):
    for name, (place, _) in commands.items():
        if isinstance(command := resolve_name(place), Mapping):
            yield from flags_by_command(f"{program} {name}", command)
        elif (options := next(iter(get_type_hints(command).values()))) is not str:
            yield f"{program} {name}", options


@pytest.mark.parametrize(("program", "options"), flags_by_command(), ids=lambda value: str(value)[7:22])
def test_help_explains_each_flag_once_and_its_examples_parse(asgdro, program, options):
    guide, printed = GUIDES[program], asgdro(*program.split()[1:], "--help").out
    listed = " ".join(guide.groups.values()).lower().split()
    assert (
        sorted(listed) == sorted(field.name for field in fields(options)) or "sweep launch" in guide.summary
    )
    assert [noise for noise in ("None", "STR", "default:") if noise in printed] == []
    for example in guide.examples:
        assert example in printed
        words = shlex.split(example.removeprefix(program).partition(" > ")[0])
        assert isinstance(tyro.cli(options, args=words, use_underscores=True), options)


def test_the_algorithms_are_listed_with_their_hyperparameters(asgdro, monkeypatch):
    monkeypatch.setenv("ASGDRO_PLUGINS", str(OWN_METHOD))
    listed = {each["name"]: each for each in json.loads(asgdro("algorithms", "--format", "json").out)}
    assert list(listed) == [*ALGORITHMS.built_in(), "SmoothedASGDRO"]
    assert [name for name in ALGORITHMS.built_in() if "plugin" in listed[name]["summary"]] == []
    assert listed["DPLCLIP_ASGDRO"]["hyperparameters"]["rho"]["default"] == 0.05
    assert "smoothing=0.1" in asgdro("algorithms").out
    assert "The radius of the perturbation" in asgdro("algorithms", "asgdro").out
    assert "Did you mean 'ASGDRO'" in asgdro("algorithms", "ASGDR0", status=2).err


def test_printed_figures_name_their_metric(asgdro, tmp_path):
    printed = asgdro("train", "--dataset", "ColoredDigits", "--steps", 2, "--output_dir", tmp_path)
    assert "validation worst-group accuracy" in printed.err
    assert "test accuracy (%)" in asgdro("report", tmp_path).out
