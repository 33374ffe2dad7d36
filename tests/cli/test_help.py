import json
import re
import shlex
from collections.abc import Mapping
from inspect import signature
from pkgutil import resolve_name

import pytest

from asgdro_plugin.algorithms.base.registration import ALGORITHMS
from asgdro_plugin.cli.main import COMMANDS
from asgdro_plugin.cli.parser import Parser
from tests.support import OWN_METHOD


def parsers(program="asgdro", commands=COMMANDS):
    for name, (place, _) in commands.items():
        if isinstance(command := resolve_name(place), Mapping):
            yield from parsers(f"{program} {name}", command)
        elif len(signature(command).parameters) == 1:
            yield Parser(f"{program} {name}", command)


@pytest.mark.parametrize("parser", list(parsers()), ids=lambda parser: parser.prog)
def test_help_explains_each_flag_once_and_its_examples_parse(asgdro, parser):
    printed = asgdro(*parser.prog.split()[1:], "--help").out
    listed = [name.lower() for name in re.findall(r"^  (?:--)?(\w+)", printed, re.MULTILINE)]
    if "Add any flag of `asgdro sweep launch`" in printed:
        assert "output_dir" in listed
        assert "datasets" not in listed
    else:
        assert sorted(listed) == sorted(parser.flags)
    assert signature(parser.group).parameters.keys() <= {*parser.flags, *parser.nested}
    assert [noise for noise in ("None", "STR", "default:") if noise in printed] == []
    examples = re.findall(rf"^    {parser.prog}(.*)", printed, re.MULTILINE)
    assert examples
    for example in examples:
        assert isinstance(parser.options_from(shlex.split(example.partition(" > ")[0])), parser.group)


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
