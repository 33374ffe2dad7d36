"""The examples and the code in the manual are run as they stand."""

import ast
import inspect
import json
import re
import runpy
import shlex
from math import log10

import nbclient
import nbformat
import pytest
import sklearn

import asgdro_plugin
from asgdro_plugin import analysis, plugins
from asgdro_plugin.methods.flat_names import built_in_owners
from tests.support import OWN_METHOD, ROOT, forked

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))
EXAMPLES.remove(OWN_METHOD)  # It only registers, and has tests of its own.
IN_TRAINERS = [example for example in EXAMPLES if example.name.startswith("with_")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("example", sorted({*EXAMPLES} - {*IN_TRAINERS}), ids=lambda path: path.name)
def test_example_runs(example, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed
    if example.name == "plain_loop.py":
        erm, asgdro = map(float, re.findall(r"worst group ([\d.]+)%", printed))
        assert asgdro > erm + 10


@pytest.mark.parametrize("example", IN_TRAINERS, ids=lambda path: path.name)
def test_each_trainers_example_learns(example, tmp_path):
    printed = forked(example, cwd=tmp_path).stdout  # They leave settings in globals.
    assert float(re.findall(r"[Ll]oss ([\d.]+)", printed)[-1]) < 0.4


def test_the_notebook(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "from_a_dataframe.ipynb", 4)
    worst = "dict(results[results.metric == 'worst_group_acc'][['variant', 'mean']].to_numpy())"
    notebook.cells.append(nbformat.v4.new_code_cell(f"print({worst})"))
    updates, client = [], nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}})
    update = client._update_display_id
    client._update_display_id = lambda name, message: (
        updates.append(message["content"]) or update(name, message)
    )
    outputs = [output for cell in client.execute().cells for output in cell.get("outputs", ())]
    scores = ast.literal_eval(outputs[-1].text)
    assert scores["ASGDRO"] > scores["ERM"] + 20
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert any(re.search(r"ASGDRO on .*\d+/\d+", each["data"]["text/plain"]) for each in updates)
    assert len(list(tmp_path.glob("runs/*/customers.*"))) == 2


@pytest.mark.parametrize("name", ["README.md", "docs/step.md"])
def test_python_blocks_train_a_model(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {}
    exec("\n".join(blocks(ROOT / name, "python")), variables)
    assert not variables["result"].skipped
    assert variables["result"].group_weights.sum().item() == pytest.approx(1)


@pytest.mark.parametrize("name", ["python", "scikit_learn", "serving"])
def test_the_pages_for_python(name, asgdro, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, variables = ROOT / "docs" / f"{name}.md", {}
    with sklearn.config_context():  # A page switches metadata routing on.
        exec("\n".join(blocks(page, "python")), variables)
    for command in commands_in("".join(blocks(page, "sh"))):
        asgdro(*command)
    assert name != "serving" or variables["answers"] == ["ill", "well"]


def test_the_analysis_page(asgdro, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, variables = ROOT / "docs" / "analysis.md", {}
    exec("".join(blocks(page, "python")), variables)
    assert variables["largest"] >= variables["second"] > 0
    assert variables["maps"].shape == (16, 6, 6)
    asgdro("train", "--dataset", "ColoredDigits", "--steps", 2, "--output_dir", "runs/demo/one")
    _, hessian, gradcam = commands_in("".join(blocks(page, "sh")))
    assert "(minority)" in asgdro(*hessian).out
    assert (tmp_path / asgdro(*gradcam).out.strip()).is_file()


def test_the_api_reference_has_every_public_name_and_argument():
    page = (ROOT / "docs" / "api.md").read_text()
    public = {name: getattr(module, name) for module in (asgdro_plugin, analysis) for name in module.__all__}
    called = ["ASGDRO", "load_run", "train", "report", "RobustClassifier", "top_eigenvalues", "grad_cam"]
    arguments = [argument for name in called for argument in inspect.signature(public[name]).parameters]
    assert [
        name for name in [*public, *arguments, *plugins.__all__] if not re.search(rf"\b{name}\b", page)
    ] == []


def commands_in(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("asgdro ")]


def test_readme_commands_that_need_no_data(asgdro, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = commands_in(
        "".join(block for block in blocks(ROOT / "README.md", "sh") if "DATA" not in block)
    )
    assert "selected on" in [asgdro(*command).out for command in commands][-1]


def test_the_tutorial(asgdro, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, variables = ROOT / "docs" / "own_data.md", {}
    before, after = blocks(page, "python")
    exec(before, variables)
    for command in commands_in("".join(blocks(page, "sh"))):
        assert "warning" not in asgdro(*command).err
    exec(after, variables)
    assert variables["predicted"] == ["red", "blue"]
    assert len((tmp_path / "predictions.csv").read_text().splitlines()) == 161


def test_the_sweep_file_in_the_manual(asgdro, tmp_path):
    (tmp_path / "a.toml").write_text(*blocks(ROOT / "docs" / "sweeps.md", "toml"))
    assert (
        "108 jobs"
        in asgdro("sweep", "launch", tmp_path / "a.toml", "--output_dir", tmp_path, "--dry_run").err
    )


def test_the_variants_in_the_manual(asgdro, tmp_path):
    (tmp_path / "a.toml").write_text(*blocks(ROOT / "docs" / "comparisons.md", "toml"))
    printed = asgdro("sweep", "launch", tmp_path / "a.toml", "--output_dir", tmp_path, "--dry_run").err
    assert ("8 jobs" in printed, "10 fresh trials" in printed) == (True, True)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r'(?:\]\(|src=")(?!https?:)([^)#"]+)', page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / file if file else page).read_text(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_manual_has_each_hyperparameter_with_its_default_draw_and_meaning():
    page = (ROOT / "docs" / "hyperparameters.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| `([^`]+)` \|([^|]*)\| (.*) \|$", page, re.MULTILINE)
    assert sorted(row[0] for row in rows) == sorted(built_in_owners())
    for name, default, draw, meaning in rows:
        owner = built_in_owners()[name]
        field, choice = owner.model_fields[name], owner.traits(name).choice
        assert (json.loads(default), meaning.startswith(field.description)) == (field.default, True), name
        drawn = {choice.drawn(name, seed) for seed in range(300)} if choice and choice.draw else set()
        if exponents := re.search(r"10\^U\((.*), (.*)\)", draw):
            low, high = map(float, exponents.groups())
            assert [log10(min(drawn)), log10(max(drawn))] == pytest.approx([low, high], abs=(high - low) / 40)
        else:
            assert drawn == set(map(float, re.findall(r"[\d.]+", draw))), name
