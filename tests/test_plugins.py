"""A plugin's algorithms and data sets in every command, and what happens when one is missing or broken."""

import json
import os
import re
import shutil

import pytest
import torch
import torch.nn.functional as F

from asgdro_plugin import load_run
from asgdro_plugin.config.flags import Job
from asgdro_plugin.runs.plan import plan
from asgdro_plugin.sweeps.slurm import Command
from tests.support import OWN_METHOD, ROOT, forked, load_data, python, read_records, write_image

QUICK = ["--dataset", "ColoredDigits", "--steps", 6]
IMPORTS = "from asgdro_plugin.plugins import *\n"


@pytest.fixture
def train(asgdro, tmp_path):
    def call(algorithm, *flags, folder="run", status=0, **hparams):
        flags += (
            "--algorithm",
            algorithm,
            "--hparams",
            json.dumps(hparams),
            "--output_dir",
            tmp_path / folder,
        )
        return asgdro("train", *QUICK, *flags, status=status)

    return call


@pytest.fixture
def own_method(monkeypatch):
    monkeypatch.setenv("ASGDRO_PLUGINS", str(OWN_METHOD))


def weights(folder):
    return torch.load(folder / "last.pt")["model"]


def test_the_example_is_short():
    assert len(OWN_METHOD.read_text().splitlines()) <= 40


def test_without_smoothing_the_example_is_asgdro(own_method, train, tmp_path):
    train("ASGDRO", folder="plain")
    train("smoothedasgdro", folder="none", smoothing=0)
    train("SmoothedASGDRO", folder="some")
    torch.testing.assert_close(weights(tmp_path / "none"), weights(tmp_path / "plain"), atol=0, rtol=0)
    plain, some = (read_records(tmp_path / name)[-1] for name in ("plain", "some"))
    assert (some["hparams"], some["loss"] == plain["loss"]) == ({**plain["hparams"], "smoothing": 0.1}, False)


@pytest.mark.parametrize("dataset", ["CMNIST", "waterbirds", "civilcomments", "PACS"])
def test_a_derived_algorithm_gets_its_parents_recipe_and_draws(own_method, dataset):
    jobs = (
        Job(dataset=dataset, algorithm=a, output_dir="", hparams_seed=3) for a in ("ASGDRO", "SmoothedASGDRO")
    )
    parent, derived = (plan(job).config.hparams for job in jobs)
    assert 0 < derived.pop("smoothing") < 0.2
    assert derived == parent


def test_a_plugins_run_predicts_and_is_analysed_with_its_own_loss(own_method, train, asgdro, tmp_path):
    train("SmoothedASGDRO", smoothing=0.5, lr=0.02)
    write_image(tmp_path / "a.png", 100)
    assert '"prediction"' in asgdro("predict", tmp_path / "run", tmp_path / "a.png").out
    asgdro("gradcam", tmp_path / "run", "--output", tmp_path / "maps.png")
    flags = ["--split", "val", "--samples", 400, "--groups", "--k", 1, "--tolerance", 0.5, "--format", "json"]
    val = load_data("ColoredDigits").evaluation["val"]
    smoothed = F.cross_entropy(
        load_run(tmp_path / "run")(val.source.load(val.rows)), val.targets, label_smoothing=0.5
    )
    assert json.loads(asgdro("hessian", tmp_path / "run", *flags).out)[-1]["loss"] == pytest.approx(
        smoothed.item()
    )


def test_a_sweeps_workers_get_the_plugin_and_its_report_needs_none(own_method, asgdro, tmp_path):
    flags = ["--datasets", "ColoredDigits", "--algorithms", "ASGDRO", "SmoothedASGDRO", "--n_trials", 1]
    flags += ["--steps", 2, "--grid", '{"smoothing": [0, 0.2]}', "--output_dir", tmp_path]
    assert asgdro("sweep", "launch", *flags).out == "3 jobs: 3 done\n"
    for plugins in ("", "gone.py"):
        report = forked("-m", "asgdro_plugin", "report", tmp_path, "--format", "html", ASGDRO_PLUGINS=plugins)
        assert ("SmoothedASGDRO" in report.stdout, report.stderr) == (True, "")


def test_a_slurm_job_gets_the_plugin_wherever_it_starts(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("ASGDRO_PLUGINS", "examples/own_method.py")
    command = Command(["sh", "-c", 'test -f "$ASGDRO_PLUGINS"']).checkpoint().function
    monkeypatch.delenv("ASGDRO_PLUGINS")
    monkeypatch.chdir(tmp_path)
    assert command() == 0


def test_built_in_plans_and_reports_load_no_torch_beside_a_plugin(own_method, train, tmp_path):
    train("SmoothedASGDRO")
    sweep = ["sweep", "launch", "--datasets", "waterbirds", "--algorithms", "LISA", "DPLCLIP", "--dry_run"]
    for arguments in (["report", tmp_path], [*sweep, "--hparams", '{"rho": 1}', "--output_dir", tmp_path]):
        imported = python("-X", "importtime", "-m", "asgdro_plugin", *arguments).stderr
        assert ("| asgdro_plugin.cli.main" in imported, " torch" in imported) == (True, False)


@pytest.mark.parametrize("command", ["predict", "hessian", "gradcam"])
def test_a_command_that_needs_a_missing_plugin_names_it(own_method, train, tmp_path, command):
    train("SmoothedASGDRO")
    arguments = ["-m", "asgdro_plugin", command, "run", *["run"] * (command == "predict")]
    for plugins, named in [("", "ASGDRO_PLUGINS"), ("gone.py", "gone.py cannot be loaded")]:
        finished = forked(*arguments, cwd=tmp_path, check=False, ASGDRO_PLUGINS=plugins)
        (line,) = finished.stderr.splitlines()
        assert (finished.returncode, "needs the algorithm 'SmoothedASGDRO'" in line, named in line) == (
            2,
            True,
            True,
        )


@pytest.mark.parametrize("field", ["algorithm", "dataset"])
def test_a_run_folder_never_has_code_imported(train, asgdro, tmp_path, monkeypatch, field):
    train("ERM")
    (tmp_path / "run" / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path / "run")
    monkeypatch.chdir(tmp_path / "run")
    saved = torch.load("selected.pt")
    for name in ("trap", "trap:Method", "trap.py", str(tmp_path / "run" / "trap.py")):
        torch.save({**saved, "args": {**saved["args"], field: name}}, "selected.pt")
        asgdro("hessian", ".", status=2)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def (", "SyntaxError"),
        ("import no_such_library", "No module named 'no_such_library'"),
        ("raise SystemExit(3)", "SystemExit"),
        ("@register_algorithm\nclass Mine(ERM): pass\n1 / 0", "ZeroDivisionError"),
        ("@register_algorithm\nclass Mine: pass", "is no algorithm"),
        ("@register_algorithm\nclass Asgdro(ERM): pass", "'ASGDRO' belongs to asgdro_plugin"),
        ("@register_algorithm\nclass Mine(ERM):\n lr: float = 1", "inherits lr"),
        ("@register_algorithm\nclass Mine(ERM):\n size: int", "must declare size"),
        ("@register_algorithm\nclass Mine(ERM):\n size: int = one_of(1, 1, 2)", "must declare size"),
        ("@register_algorithm\nclass Mine(ERM):\n defaults = fixed(rho=1)", "Correct rho in Mine.defaults"),
        ("@register_algorithm\nclass Mine(ERM):\n defaults = {'lr': 1}", "Correct lr in Mine.defaults"),
        ("class Mine(ERM):\n size: int = hparam(1, 'A size', gte=0)", "le and lt, line 3"),
        ("register_dataset(DatasetSpec('a/b', lambda *_: 0))", "cannot name a new data set"),
    ],
)
def test_a_broken_plugin_is_named_and_stops_nothing_else(plugin, train, source, message):
    file = plugin(IMPORTS + source)
    (line,) = train("Mine", status=2).err.splitlines()
    assert (str(file) in line, message in line) == (True, True)
    assert f"warning: The plugin {file}" in train("ERM").err


BUILD = """def build(self, task, host=None):
        method = super().build(task, host)
        method.scale = torch.nn.Parameter(torch.ones(()))
        {}
        return method
    def losses(self, method, outputs, targets): return super().losses(method, method.scale * outputs, targets)
"""


def with_hook(source):
    return f"import torch\n{IMPORTS}@register_algorithm\nclass Mine(ERM):\n    {source}"


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        ("def losses(self, *given): return super().losses(*given).mean()", "one loss per example"),
        ("def learn(self, *given): super().learn(*given)", "must return what method.take_step returns"),
        ("def learn(self, *given): self.count = 1", "cannot keep count"),
        ("def stages(self, *_): yield Stage(6, lambda step: [True, False])", "as whole numbers"),
        (BUILD.format(""), "scale is in no optimiser"),
    ],
)
def test_a_faulty_hook_gets_one_message(plugin, train, hook, message):
    plugin(with_hook(hook))
    assert message in train("Mine", status=2).err


def test_a_misspelt_hook_gets_a_warning(plugin, train):
    plugin(with_hook("def loss(self, *given): pass"))
    assert "Mine.loss is no hook, so nothing of ours calls it. Did you mean losses?" in train("Mine").err


def test_an_algorithms_own_optimiser_keeps_its_rates_under_a_schedule(plugin, train, tmp_path):
    groups = "[{'params': method.network.parameters()}, {'params': [method.scale], 'lr': 0.6}]"
    plugin(with_hook(BUILD.format(f"method.optimizer = torch.optim.SGD({groups}, lr=0.12)")))
    train("Mine", scheduler="linear")
    saved = torch.load(tmp_path / "run" / "last.pt")
    assert [group["lr"] for group in saved["optimizer"]["param_groups"]] == pytest.approx([0.02, 0.1])
    assert saved["model"]["scale"] != 1


def test_two_plugins_cannot_share_a_name(plugin, train):
    _, first = (plugin(IMPORTS + "@register_algorithm\nclass Twin(ERM): pass") for _ in range(2))
    assert f"'Twin' belongs to {first}" in train("Twin").err


def test_a_plugins_hyperparameter_is_checked_and_changes_no_other_algorithm(plugin, train, tmp_path):
    plugin(
        IMPORTS
        + "print('noise')\n@register_algorithm\nclass Mine(ERM):\n size: int = hparam(1, 'A size', ge=1)"
    )
    refused = train("Mine", size=0, status=2)
    assert ("size is 0" in refused.err, refused.out) == (True, "")
    assert "Did you mean 'size'" in train("Mine", sise=2, status=2).err
    assert "ERM does not use size" in train("ERM", size=2).err
    assert "size" not in read_records(tmp_path / "run")[0]["hparams"]


def test_modules_and_entry_points_register_too(tmp_path):
    for name in ("Listed", "Installed"):
        (tmp_path / f"{name.lower()}.py").write_text(f"{IMPORTS}@register_algorithm\nclass {name}(ERM): pass")
    (info := tmp_path / "installed-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: installed\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[asgdro_plugin.plugins]\nmine = installed\n")
    flags = ["--datasets", "ColoredDigits", "--algorithms", "Listed", "Installed", "SmoothedASGDRO"]
    plugins = os.pathsep.join(["listed", str(OWN_METHOD)])
    command = ["-m", "asgdro_plugin", "sweep", "launch", *flags, "--output_dir", "out", "--dry_run"]
    assert forked(*command, cwd=tmp_path, ASGDRO_PLUGINS=plugins).stderr.startswith("180 jobs")


def test_the_manuals_algorithm_learns_the_manuals_data_set(plugin, asgdro, tmp_path):
    for block in re.findall(
        r"^```python\n(.*?)^```", (ROOT / "docs" / "plugins.md").read_text(), re.S | re.M
    ):
        plugin(block)
    command = ["train", "--dataset", "shades", "--algorithm", "SecondLook", "--output_dir", tmp_path / "run"]
    asgdro(*command, "--hparams", '{"noise": 0.2}')
    last = read_records(tmp_path / "run")[-1]
    assert (last["test_worst_group_acc"], last["hparams"]["noise"]) == (1, 0.2)
    asgdro(*command[:4], "Noisy", "--output_dir", tmp_path / "noisy")
    assert read_records(tmp_path / "noisy")[-1]["test_worst_group_acc"] == 1
    assert "dark, north" in asgdro("hessian", tmp_path / "run", "--samples", 4, "--k", 1).out
    other = [
        "train",
        "--dataset",
        "ColoredDigits",
        "--hparams",
        '{"noise": 1}',
        "--output_dir",
        tmp_path / "b",
    ]
    assert "noise is for other data sets" in asgdro(*other, status=2).err


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ("None", "must return what with_fixed_splits returns"),
        ("with_fixed_splits(x, [0, 1], [0, 0, 0], [0, 1, 2], 'ab', 'g')", "labels must hold 3 numbers"),
        ("with_fixed_splits(x, [0, 1, 2], [0, 0, 0], [0, 1, 2], 'ab', 'g')", "from 0 to 1"),
        ("with_fixed_splits(x, [0, 1, 1], [0, 0, 0], [0, 2, 2], 'ab', 'g')", "both train and val"),
        ("with_fixed_splits(x, [0, 1, 1], [0, 0, 1], [0, 1, 2], 'ab', 'gg')", "groups have one name"),
        ("with_fixed_splits(x, [0, 1, 1], [0, 0, 1], [0, 1, 2], 'ab', 'gh', [0])", "must hold 2 numbers"),
        (
            "with_fixed_splits([[[[0] * 3] * 8] * 8] * 3, [0] * 3, [0] * 3, [0, 1, 2], 'ab', 'g')",
            "channels first",
        ),
    ],
)
def test_a_faulty_loader_is_refused(plugin, asgdro, tmp_path, returned, message):
    plugin(f"{IMPORTS}x = [[[[0.0]]]] * 3\nregister_dataset(DatasetSpec('Faulty', lambda *_: {returned}))")
    assert message in asgdro("train", "--dataset", "Faulty", "--output_dir", tmp_path / "run", status=2).err


def test_a_run_keeps_the_defaults_that_it_began_with(tmp_path):
    def asgdro(size, more, *arguments):
        source = f"@register_algorithm\nclass Mine(ERM):\n size: int = hparam({size}, 'A size')\n {more}"
        (tmp_path / "mine.py").write_text(IMPORTS + source)
        variables = {"ASGDRO_PLUGINS": "mine.py", "PYTHONDONTWRITEBYTECODE": 1}
        shutil.rmtree(tmp_path / "__pycache__", ignore_errors=True)
        return forked("-m", "asgdro_plugin", *arguments, cwd=tmp_path, check=False, **variables).stderr

    command = ["train", "--dataset", "ColoredDigits", "--algorithm", "Mine", "--output_dir", "runs/a"]
    asgdro(1, "defaults = fixed(epochs=1)", *command)
    before, later = read_records(tmp_path / "runs" / "a"), (2, "defaults = fixed(epochs=2, amsgrad=True)")
    (tmp_path / "runs" / "a" / "done").unlink()
    assert "keeps the defaults that it began with for: amsgrad, epochs, size" in asgdro(*later, *command)
    assert read_records(tmp_path / "runs" / "a") == before
    assert "size is 1 there and 2 here" in asgdro(*later, *command, "--hparams", '{"size": 2}')
    asgdro(*later, *command[:-1], "runs/b", "--trial_seed", 1)
    assert "different defaults (amsgrad, epochs, size)" in asgdro(*later, "report", "runs")


@pytest.mark.host
def test_the_example_in_an_unmodified_domainbed(own_method, asgdro, domainbed_dir, tmp_path):
    cases = {
        "plain": ("ASGDRO", {}),
        "none": ("SmoothedASGDRO", {"smoothing": 0}),
        "some": ("SmoothedASGDRO", {}),
    }
    for name, (algorithm, hparams) in cases.items():
        flags = ["--dataset", "DebugDigits", "--algorithm", algorithm, "--hparams", json.dumps(hparams)]
        forked(
            "-m",
            "domainbed.scripts.train",
            *flags,
            "--steps",
            3,
            "--output_dir",
            tmp_path / name,
            cwd=domainbed_dir,
        )
        assert "asgdro: warning" not in (tmp_path / name / "err.txt").read_text()
    plain, none, some = (read_records(tmp_path / name)[-1] for name in cases)
    assert plain["loss"] == none["loss"] != some["loss"]
    assert some["hparams"]["smoothing"] == 0.1
    where = ["--domainbed_dir", domainbed_dir, "--samples", 4, "--k", 1]
    assert "SmoothedASGDRO" in forked("-m", "asgdro_plugin", "hessian", tmp_path / "some", *where).stdout


HOSTED = """
import torch
from asgdro_plugin.plugins import *

@register_algorithm
class Counting(ERM):
    def build(self, task, host=None):
        method = super().build(task, host)
        method.register_buffer("seen", torch.zeros(()))
        return method

    def learn(self, method, inputs, targets, groups):
        method.seen += len(targets) * method.training
        return super().learn(method, inputs, targets, groups)

@register_algorithm
class Staged(ERM):
    def stages(self, *arguments):
        yield from super().stages(*arguments)

@register_algorithm
class DANN(ERM):
    pass
"""


@pytest.mark.host
def test_what_domainbed_keeps_refuses_and_prefers(plugin, domainbed_dir, tmp_path):
    def train(algorithm):
        flags = ["--dataset", "DebugDigits", "--algorithm", algorithm, "--steps", 2, "--output_dir", tmp_path]
        finished = forked("-m", "domainbed.scripts.train", *flags, cwd=domainbed_dir, check=False)
        return finished.stdout + finished.stderr

    plugin(HOSTED)
    broken = plugin("1 / 0")
    assert "DomainBed has its own DANN" in train("Counting")
    assert torch.load(tmp_path / "model.pkl")["model_dict"]["seen"] == 2 * 2 * 64
    assert "error: Staged sets its own batches" in train("Staged")
    assert re.search(f"error: Unknown algorithm 'Mine'.*{broken}", train("Mine"))


@pytest.mark.host
def test_plugins_in_wilds_own_trainer(own_method, plugin, wilds_dir, wilds_data, tmp_path):
    def run_expt(flags, folder="run", check=True):
        flags += (
            " --dataset camelyon17 --model resnet18 --target_resolution 32 32 --batch_size 6 --n_epochs 1"
        )
        flags += " --loader_kwargs num_workers=0 --save_best false"
        places = ["--wilds_dir", wilds_dir, "--root_dir", wilds_data, "--log_dir", tmp_path / folder]
        finished = forked("-m", "asgdro_plugin", "wilds", "run_expt", *places, *flags.split(), check=check)
        return torch.load(next((tmp_path / folder).glob("*.pth")))["algorithm"] if check else finished.stderr

    plugin(HOSTED)
    plain, none, some = (
        run_expt(f"--algorithm {flags}", str(i))
        for i, flags in enumerate(["ASGDRO", "SmoothedASGDRO --smoothing 0", "SmoothedASGDRO"])
    )
    torch.testing.assert_close(none, plain, atol=0, rtol=0)
    assert not torch.equal(some["model.fc.weight"], plain["model.fc.weight"])
    assert run_expt("--algorithm Counting")["seen"] == len(load_data("camelyon17", data_dir=wilds_data).train)
    for name, message in [
        ("Staged", "own batches"),
        ("DANN", "its own DANN"),
        ("DPLCLIP", "cannot train the model"),
    ]:
        assert message in run_expt(f"--algorithm {name}", check=False)
