"""A copy of the package in which single lines have changed, on what was stored before the change."""

import json
import re
import shutil

from asgdro_plugin.algorithms.base.hparam_names import built_in_owners
from asgdro_plugin.runs.migration import UNRECORDED
from asgdro_plugin.runs.sweep_manifest import SweepManifest
from asgdro_plugin.sweeps.expansion import expand
from asgdro_plugin.sweeps.experiment import Experiment
from asgdro_plugin.sweeps.stored_jobs import StoredJobs
from tests.compatibility.samples import (
    EXPECTED,
    PLAIN,
    SAMPLES,
    assert_same_predictions,
    assert_same_records,
    assert_same_report,
)
from tests.support import LISTING, ROOT, python, read_records

# A data set's default and its range, two that format 1 left unrecorded, a run's least length,
# the width of every rate's range, and one algorithm's sampler.
EDITS = [
    ("data/inputs/vectors.py", "**rate_near(1e-3)", "**rate_near(3e-2)"),
    ("algorithms/base/stepping.py", "adaptive: bool = hparam(True", "adaptive: bool = hparam(False"),
    ("models/options.py", "hidden_layers: PositiveInt = hparam(2", "hidden_layers: PositiveInt = hparam(3"),
    ("data/inputs/vectors.py", "table_min_steps = 300", "table_min_steps = 5"),
    ("config/distributions.py", "low: float = -1, high: float = 0.5", "low: float = -2, high: float = 0.5"),
    ("algorithms/base/stepping.py", 'None] = "uniform"', 'None] = "balanced"'),
]
SEVERAL_COMMANDS = """
import contextlib, io, json, sys
from asgdro_plugin.cli.main import main

if __name__ == "__main__":
    printed = {}
    for name, words in json.loads(sys.argv[1]).items():
        with contextlib.redirect_stdout(io.StringIO()) as text:
            assert main(words) == 0, name
        printed[name] = text.getvalue()
    print(json.dumps(printed))
"""
TABLE = [*EXPECTED["commands"]["table"][:-1], json.dumps({"hidden_width": 4, **PLAIN})]
SWEEP = ["sweep", "launch", "--datasets", "data/rows.csv", "--feature_columns", "*", "--steps", "3"]
SWEEP += ["--workers", "1", "--output_dir", "new_sweep"]
GROWN = [*SWEEP, "--algorithms", "ERM", "ASGDRO", "--n_hparams", "2", "--n_trials", "2"]


def settings_in(sweep):
    records = (read_records(run)[0] for run in sweep.glob("*trial*"))
    return {
        (*map(r["args"].get, ("algorithm", "hparams_seed", "trial_seed")),): r["hparams"] for r in records
    }


def test_stored_work_goes_on_as_it_did_after_defaults_have_changed(asgdro, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "work"))
    work, package = (
        tmp_path / "work",
        shutil.copytree(ROOT / "asgdro_plugin", tmp_path / "edited/asgdro_plugin"),
    )
    for file, old, new in EDITS:
        text = (package / file).read_text()
        assert text.count(old) == 1
        (package / file).write_text(text.replace(old, new))
    asgdro("train", *TABLE, "--output_dir", "mixed/before")
    shutil.copytree("mixed/before", "unfinished")
    (work / "unfinished" / "done").unlink()
    asgdro(*SWEEP, "--algorithms", "ERM", "--n_hparams", 1, "--n_trials", 1)
    grown = Experiment(
        datasets="data/rows.csv", feature_columns="*", algorithms=["ERM", "ASGDRO"], n_hparams=2, n_trials=2
    )
    jobs = expand([grown], StoredJobs(tmp_path / "unedited")).jobs
    expected = {(j.key.algorithm, j.key.draw, j.key.trial.trial_seed): j.config.hparams for j in jobs}

    commands = {
        "resume format 1": ["train", *EXPECTED["commands"]["cut_short"], "--output_dir", "runs/cut_short"],
        "resume format 2": ["train", *TABLE, "--output_dir", "unfinished"],
        "predict format 1": ["predict", "runs/table", "data/rows.csv"],
        "predict format 2": ["predict", "mixed/before", "data/rows.csv"],
        "report": ["report", "sweep", "--against", "balanced ERM", "--format", "json"],
        "grow format 1": ["sweep", "launch", "sweep.toml", "--n_fresh_trials", "3", "--workers", "1"],
        "report grown": ["report", "sweep", "--format", "json"],
        "commands": [*GROWN, LISTING],
        "grow format 2": GROWN,
        "new run": ["train", *TABLE, "--output_dir", "mixed/after"],
        "report mixed": ["report", "mixed", "--format", "json"],
    }
    (tmp_path / "several.py").write_text(SEVERAL_COMMANDS)
    finished = python(tmp_path / "several.py", json.dumps(commands), cwd=work, PYTHONPATH=package.parent)
    printed = json.loads(finished.stdout)

    changed = read_records(work / "mixed" / "after")[0]["hparams"]
    assert (changed["lr"], changed["adaptive"], changed["hidden_layers"]) == (3e-2, False, 3)
    assert_same_records(read_records(work / "runs" / "cut_short"), EXPECTED["records"]["cut_short"])
    assert_same_records(read_records(work / "unfinished"), EXPECTED["records"]["table"])
    assert "keeps the defaults that it began with for: adaptive, hidden_layers, lr" in finished.stderr
    for name in ("predict format 1", "predict format 2"):
        assert_same_predictions(printed[name], "table")
    assert_same_report(printed["report"], EXPECTED["report"])
    assert_same_report(printed["report grown"], EXPECTED["report with a third fresh trial"])
    assert settings_in(work / "new_sweep") == expected
    assert printed["commands"].count('"hidden_layers": 2') == 7
    assert {row["variant"] for row in json.loads(printed["report mixed"])} == {
        "ASGDRO (adaptive True)",
        "ASGDRO (adaptive False)",
    }


def test_each_hyperparameter_says_what_the_runs_before_it_did():
    """A new one needs its line in the migration. These were recorded by every run that read them."""
    recorded = """rho groupdro_eta box_agreement environments clip_backbone num_domain_tokens mlp_depth
        mlp_width mlp_dropout dfr_c dfr_fits pde_warmup_share pde_lr_factor pde_expansions pde_examples
        lisa_alpha lisa_same_label meta_lr mixup_alpha mmd_gamma irm_lambda ib_lambda vrex_lambda
        irm_penalty_anneal_share ib_penalty_anneal_share vrex_penalty_anneal_share
        miro_lambda miro_lr_factor sagm_alpha swad_converge swad_tolerance swad_tolerance_ratio"""
    counted = {name for name, owner in built_in_owners().items() if owner.traits(name).affects_results}
    assert counted == {*UNRECORDED, *recorded.split()}


def test_nothing_outside_the_migration_knows_an_earlier_format():
    signs = (
        r"""defaults_version|began_at|\breleased\b|revised|(first|earlier|older) release\b|[Ff]ormat.1\b"""
    )
    signs += r"""|169a909|6ca5fe2|"origin"|\["identity"\]|"\.jobs"|format_version"\]"""
    files = [file for file in (ROOT / "asgdro_plugin").rglob("*.py") if file.parent.name != "migration"]
    assert [file.name for file in files if re.search(signs, file.read_text())] == []


def test_stating_a_default_length_is_the_same_run(asgdro, tmp_path):
    flags = ["--dataset", "DebugDigits", "--algorithm", "ERM", "--steps", 2, "--output_dir", tmp_path]
    asgdro("train", *flags)
    assert "finished already" in asgdro("train", *flags, "--checkpoint_freq", 100).err


def test_a_sweep_gives_a_hyperparameter_that_came_later_its_earlier_value(tmp_path):
    (tmp_path / ".sweep.json").write_text('{"keys": {}, "latest": [], "declared": {}, "precedents": []}')
    assert SweepManifest.read(tmp_path).declared["freeze_bn"].default == UNRECORDED["freeze_bn"]
