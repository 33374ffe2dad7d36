"""A run is one complete value, whatever was stated and wherever it is written."""

import json
import shutil
from pathlib import Path

import pytest

from asgdro_plugin.algorithms.base.hparam_names import read_by
from asgdro_plugin.algorithms.base.registration import ALGORITHMS
from asgdro_plugin.config.flags import Job
from asgdro_plugin.config.run_config import RunConfig
from asgdro_plugin.config.run_key import RunKey
from asgdro_plugin.errors import UserError
from asgdro_plugin.runs.plan import plan
from tests.compatibility.samples import SAMPLES
from tests.datasets.wilds.layouts import small_model
from tests.support import LISTING, forked, read_records

ROWS = {"dataset": str(SAMPLES / "data" / "rows.csv"), "feature_columns": ("*",)}
PICTURES = {"dataset": str(SAMPLES / "data" / "pictures.csv")}
TEXTS = {"dataset": str(SAMPLES / "data" / "texts.csv")}
NAMED = [{"dataset": name} for name in ("DebugDigits", "PACS", "CMNIST", "waterbirds", "civilcomments")]
ON_ROWS = ["--feature_columns", "*", "--steps", 1]


def config_of(hparams=None, **flags):
    return plan(Job(**{"output_dir": Path("none"), **flags}, hparams=json.dumps(hparams or {}))).config


def rows_in(asgdro, folder):
    printed = asgdro("report", folder, "--format", "json")
    return {(row["variant"], row["trials"]) for row in json.loads(printed.out)}, printed.err


@pytest.mark.parametrize("algorithm", ALGORITHMS.built_in())
@pytest.mark.parametrize("data", [ROWS, *NAMED[:3]], ids=lambda data: Path(data["dataset"]).name)
def test_a_config_has_every_setting_and_survives_being_stored(algorithm, data):
    checked = plan(Job(**data, algorithm=algorithm, output_dir=Path("none"), hparams_seed=1))
    assert checked.config.hparams.keys() == read_by(ALGORITHMS.find(algorithm), checked.dataset).keys()
    stored = RunConfig.from_json(json.loads(json.dumps(checked.config.to_json())))
    assert (stored.to_json(), RunKey.of(stored)) == (checked.config.to_json(), RunKey.of(checked.config))


@pytest.mark.parametrize("algorithm", ["ASGDRO", "IB_IRM", "DPLCLIP_ASGDRO"])
@pytest.mark.parametrize("data", [ROWS, PICTURES, TEXTS, *NAMED], ids=lambda data: Path(data["dataset"]).name)
def test_stating_any_default_is_the_same_experiment(algorithm, data):
    usual = config_of(**data, algorithm=algorithm, steps=5)
    # A user's own images and texts train a head, unless a backbone is named without trainable_blocks.
    steers = {"backbone"} if usual.hparams.get("trainable_blocks") == 0 else set()
    statements = [{name: usual.hparams[name]} for name in usual.hparams.keys() - steers]
    for stated in [*statements, usual.hparams]:
        config = config_of(stated, **data, algorithm=algorithm, steps=5)
        assert (RunKey.of(config), config.identity()) == (RunKey.of(usual), usual.identity()), stated


def test_stated_epochs_are_another_experiment_where_they_lift_the_least_length():
    assert RunKey.of(config_of({"epochs": 10}, **ROWS)) != RunKey.of(config_of(**ROWS))


@pytest.mark.parametrize("draw", [0, 1])
def test_a_stated_default_resumes_and_shares_a_row(asgdro, tmp_path, draw):
    def train(folder, *flags):
        flags += ("--hparams_seed", draw, "--output_dir", tmp_path / folder)
        return asgdro("train", "--dataset", ROWS["dataset"], *ON_ROWS, *flags).err

    stated = ["--hparams", '{"adaptive": true}']
    train("0")
    assert "finished already" in train("0", *stated)
    train("1", *stated, "--trial_seed", 1)
    assert rows_in(asgdro, tmp_path) == ({("ASGDRO", 2)}, "")


def test_a_sweep_finds_its_jobs_once_a_default_is_stated(asgdro, tmp_path):
    command = ["sweep", "launch", "--datasets", ROWS["dataset"], *ON_ROWS, "--n_hparams", 2, "--n_trials", 1]
    asgdro(*command, "--output_dir", tmp_path)
    printed = asgdro(*command, "--output_dir", tmp_path, "--hparams", '{"adaptive": true}', LISTING)
    assert printed.err.startswith("2 jobs: 2 done")


def test_a_recipes_default_and_the_same_value_stated_share_a_row(asgdro, wilds_data, tmp_path):
    for seed, stated in enumerate([{}, {"rho": 0.5}]):
        hparams = json.dumps(small_model("camelyon17", wilds_data) | stated)
        flags = ["--data_dir", wilds_data, "--steps", 1, "--seed", seed, "--hparams", hparams]
        asgdro("train", "--dataset", "camelyon17", *flags, "--output_dir", tmp_path / str(seed))
    assert rows_in(asgdro, tmp_path) == ({("ASGDRO", 2)}, "")


def test_a_variant_that_names_a_backbone_leaves_the_others_titles_alone(asgdro, tiny_pacs, tmp_path):
    variants = {"usual": {"pretrained": False, "resnet18": True, "resnet50_augmix": False}}
    for name, hparams in (variants | {"small": {"backbone": "small_cnn"}}).items():
        flags = ["--variant", name, "--hparams", json.dumps(hparams | {"image_size": 8, "batch_size": 2})]
        flags += ["--algorithm", "ERM", "--steps", 1, "--output_dir", tmp_path / "runs" / name]
        asgdro("train", "--dataset", "PACS", "--data_dir", tiny_pacs, *flags)
    assert rows_in(asgdro, tmp_path / "runs")[0] == {("usual", 1), ("small", 1)}


def test_the_outputs_place_changes_nothing(tmp_path):
    old_sweep = shutil.copytree(SAMPLES.parent / "format_1" / "own_sweep", tmp_path / "old")
    inside, outside = (config_of(**PICTURES, output_dir=place / "run") for place in (old_sweep, tmp_path))
    assert (inside.hparams, inside.hparams["trainable_blocks"]) == (outside.hparams, 0)


@pytest.mark.parametrize("name", ["max_token_length", "tokenizer_name"])
@pytest.mark.parametrize("data", [ROWS, PICTURES, NAMED[1]], ids=["vectors", "images", "PACS"])
def test_a_setting_for_texts_is_refused_on_other_inputs(data, name):
    with pytest.raises(UserError, match=f"{name} is for other data sets"):
        config_of({name: 9 if name == "max_token_length" else "bert"}, **data)


TRAITS = """
from asgdro_plugin.plugins import ERM, hparam, register_algorithm

@register_algorithm
class Mine(ERM):
    cap: float | None = hparam(1.0, "A cap", null_is_off=True)
    floor: float | None = hparam(1.0, "A floor")
    threads: int = hparam(1, "Threads", affects_results=False)
"""


def test_a_plugins_traits_are_obeyed(asgdro, plugin, tmp_path):
    def train(folder, *flags, **hparams):
        flags += ("--hparams", json.dumps({"cap": None, "floor": None} | hparams), "--algorithm", "Mine")
        return asgdro("train", "--dataset", ROWS["dataset"], *ON_ROWS, *flags, "--output_dir", folder).err

    plugin(TRAITS)
    train(tmp_path / "runs" / "0")
    hparams = read_records(tmp_path / "runs" / "0")[0]["hparams"]
    assert (hparams["cap"], hparams["floor"]) == (None, 1)
    assert "finished already" in train(tmp_path / "runs" / "0", threads=2)
    train(tmp_path / "runs" / "1", "--trial_seed", 1, threads=3)
    assert rows_in(asgdro, tmp_path / "runs") == ({("Mine", 2)}, "")


def test_a_trait_that_a_plugin_cannot_have_is_refused(asgdro, plugin):
    plugin(TRAITS.replace("null_is_off=True", "is_tuned=False"))
    assert "takes no is_tuned" in asgdro("algorithms", "Mine", status=2).err


def test_a_sweep_keeps_its_jobs_when_a_plugin_gains_a_hyperparameter(tmp_path):
    def launch(source, *flags):
        (tmp_path / "mine.py").write_text(source)
        command = ["sweep", "launch", tmp_path / "s.toml", "--output_dir", tmp_path / "runs", *flags]
        return forked("-m", "asgdro_plugin", *command, ASGDRO_PLUGINS=tmp_path / "mine.py").stderr

    variant = '[[variant]]\nname = "mine"\nalgorithm = "Mine"\n'
    (tmp_path / "s.toml").write_text(f'datasets = "ColoredDigits"\nsteps = 1\nn_hparams = 1\n{variant}')
    launch(TRAITS, "--n_trials", 1)
    gained = TRAITS + '    warmth: float = hparam(1.0, "New")\n'
    assert launch(gained, "--n_trials", 2, LISTING).startswith("2 jobs: 1 done, 1 not started")


def test_a_damaged_sweep_manifest_stops_a_launch_and_not_a_report(asgdro, tmp_path):
    command = ["sweep", "launch", "--datasets", "ColoredDigits", "--output_dir", tmp_path]
    asgdro("train", "--dataset", "ColoredDigits", "--steps", 1, "--output_dir", tmp_path / "run")
    (tmp_path / ".sweep.json").write_text('{"keys": ')
    assert "is damaged" in asgdro(*command, status=2).err
    assert rows_in(asgdro, tmp_path)[0] == {("ASGDRO", 1)}
