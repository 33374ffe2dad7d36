"""The examples and the code in the manual are run as they stand."""

import re
import runpy
import shlex

import pytest

from asgdro_plugin.hparams import Hparams
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_example_runs(example, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed
    if example.name == "plain_loop.py":
        erm, asgdro = map(float, re.findall(r"worst group ([\d.]+)%", printed))
        assert asgdro > erm + 10


@pytest.mark.parametrize("name", ["README.md", "docs/step.md"])
def test_python_blocks_train_a_model(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {}
    exec("\n".join(blocks(ROOT / name, "python")), variables)
    assert not variables["result"].skipped
    assert variables["result"].group_weights.sum().item() == pytest.approx(1)


def test_readme_commands_that_need_no_data(asgdro, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = "".join(blocks(ROOT / "README.md", "sh")).replace("\\\n", " ").splitlines()
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("asgdro ")]
    printed = [asgdro(*c).out for c in commands if c[0] in ("train", "report") and "--data_dir" not in c]
    assert "selected on" in printed[-1]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_hyperparameter_is_documented():
    page = (ROOT / "docs" / "hyperparameters.md").read_text()
    assert [name for name in Hparams.model_fields if f"`{name}`" not in page] == []
