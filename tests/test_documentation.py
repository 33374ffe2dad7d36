"""The examples and the code in the manual are run as they stand."""

import ast
import inspect
import re
import runpy
import shlex

import nbclient
import nbformat
import pytest

import asgdro_plugin
from asgdro_plugin import analysis, plugins
from asgdro_plugin.algorithms.base.hparam_names import built_in_owners
from benchmarks import hyperparameters
from tests.support import LISTING, OWN_METHOD, ROOT, forked

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))
EXAMPLES.remove(OWN_METHOD)  # It only registers, and has tests of its own.
IN_TRAINERS = [example for example in EXAMPLES if example.name.startswith("with_")]
TRAINERS = "asgdro_plugin.trainers."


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
    exec("\n".join(block for block in blocks(ROOT / name, "python") if TRAINERS not in block), variables)
    assert not variables["result"].skipped
    assert variables["result"].group_weights.sum().item() == pytest.approx(1)


@pytest.mark.parametrize("trainer", ["accelerate", "huggingface", "lightning"])
def test_each_trainers_block_runs(trainer, tmp_path):
    [block] = [each for each in blocks(ROOT / "docs" / "step.md", "python") if TRAINERS + trainer in each]
    (tmp_path / "block.py").write_text(block)
    forked(tmp_path / "block.py", cwd=tmp_path)
    assert (tmp_path / "runs" / trainer).is_dir()


def test_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {}
    exec("\n".join(blocks(ROOT / "docs" / "python.md", "python")), variables)
    assert variables["largest"] >= variables["second"] > 0
    assert variables["maps"].shape == (16, 6, 6)
    assert variables["search"].best_score_ > 0.5
    assert variables["answers"] == ["ill", "well"]


def test_the_training_page(asgdro, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train, hessian, gradcam = commands_in("".join(blocks(ROOT / "docs" / "training.md", "sh")))
    asgdro(*train)
    assert "minority" in asgdro(*hessian).out
    assert (tmp_path / asgdro(*gradcam).out.strip()).is_file()


def test_the_manual_has_every_public_name_and_argument():
    names = ["python", "step", "plugins", "wilds", "domainbed"]
    pages = "".join((ROOT / "docs" / f"{name}.md").read_text() for name in names)
    public = {name: getattr(module, name) for module in (asgdro_plugin, analysis) for name in module.__all__}
    called = ["ASGDRO", "load_run", "train", "report", "RobustClassifier", "top_eigenvalues", "grad_cam"]
    arguments = [argument for name in called for argument in inspect.signature(public[name]).parameters]
    assert [
        name for name in [*public, *arguments, *plugins.__all__] if not re.search(rf"\b{name}\b", pages)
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
    assert (tmp_path / "served" / "photos.onnx").is_file()


def test_the_sweep_file_in_the_manual(asgdro, tmp_path):
    (tmp_path / "a.toml").write_text(blocks(ROOT / "docs" / "sweeps.md", "toml")[0])
    assert "108 jobs" in asgdro("sweep", "launch", tmp_path / "a.toml", "--output_dir", tmp_path, LISTING).err


def test_the_variants_in_the_manual(asgdro, tmp_path):
    (tmp_path / "a.toml").write_text(blocks(ROOT / "docs" / "sweeps.md", "toml")[1])
    printed = asgdro("sweep", "launch", tmp_path / "a.toml", "--output_dir", tmp_path, LISTING).err
    assert ("8 jobs" in printed, "10 fresh trials" in printed) == (True, True)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r'(?:\]\(|src=")(?!https?:)([^)#"]+)', page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / file if file else page).read_text(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_hyperparameter_page_is_current():
    page = hyperparameters.PAGE.read_text(encoding="utf-8")
    assert hyperparameters.with_tables(page) == page, "Run `python -m benchmarks.hyperparameters`."
    tables = "".join(found[0] for found in hyperparameters.TABLE.finditer(page))
    listed = re.findall(r"^\| `(\w+)` \|", tables, re.MULTILINE)
    assert sorted(listed) == sorted(hyperparameters.built_in_owners())


def test_a_hyperparameter_goes_to_the_first_table_that_matches_it():
    page = "<!-- hyperparameters: rho perturbation -->\n| outdated |\n\n<!-- hyperparameters: * -->\n"
    first, rest = hyperparameters.with_tables(page).split("\n\n")
    rho, perturbation = first.splitlines()[3:]
    declared = built_in_owners()["rho"].model_fields["rho"]
    assert rho == f"| `rho` | `{declared.default}` | {declared.description} | 0.05, 0.2, 0.5, 0.8 |"
    assert '`"shared"`, `"per_group"`, `"momentum"`' in perturbation
    assert "| `rho` |" not in rest
    assert "| 10^U(-3, -1) |" in rest
