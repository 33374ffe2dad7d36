import json
from copy import deepcopy

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from asgdro_plugin import load_run
from asgdro_plugin.algorithms.base.registration import ALGORITHMS
from asgdro_plugin.algorithms.base.schedule import Schedule
from asgdro_plugin.algorithms.dfr import DFR
from asgdro_plugin.algorithms.methods.host import Host
from asgdro_plugin.algorithms.methods.refitting import _L1
from asgdro_plugin.algorithms.pde import PDE
from asgdro_plugin.config.flags import Job
from asgdro_plugin.data.grouped import Task
from asgdro_plugin.runs.folder_store import FolderStore
from asgdro_plugin.runs.plan import plan
from tests.support import assert_same_run, load_data, read_records, write_pictures

DOMAINBEDS = ["IRM", "IB_IRM", "VREx", "CORAL", "Mixup", "Fish"]
BASELINES = [*DOMAINBEDS, "PDE", "DFR"]
PHASES = {"irm_penalty_anneal_iters": 2, "ib_penalty_anneal_iters": 4, "vrex_penalty_anneal_iters": 3}


def featurizer(*_):
    layers = [torch.nn.Linear(5, 8, bias=False), torch.nn.BatchNorm1d(8), torch.nn.Tanh()]
    network = torch.nn.Sequential(*layers)
    network.n_outputs = 8
    return network


@pytest.mark.host
@pytest.mark.parametrize("name", DOMAINBEDS)
def test_the_weights_are_those_of_domainbeds_class(host, name, monkeypatch):
    monkeypatch.setattr(host.networks, "Featurizer", featurizer)
    # Both then draw their shares from one generator.
    monkeypatch.setattr(np.random, "beta", lambda a, b: torch.distributions.Beta(a, b).sample().item())
    hparams = (
        host.hparams_registry.default_hparams(name, "Debug28") | PHASES | {"lr": 0.01, "weight_decay": 0.01}
    )
    theirs = host.algorithms.get_algorithm_class(name)((5,), 3, 3, hparams)
    assert not hasattr(theirs, "method")

    class Copying(Host):
        def network(self, task, settings):
            return deepcopy(getattr(theirs.network, "net", theirs.network))

    batch_norm = "per_group" if name in ("CORAL", "Mixup") else "joint"
    ours = ALGORITHMS.find(name).of(hparams | {"batch_norm": batch_norm, "fast_paths": False})
    method = ours.build(Task((5,), ("a", "b", "c"), ("x", "y", "z"), None, True), Copying())
    start, method.schedule = deepcopy(method.network.state_dict()), Schedule(7, 1, 1)
    for method.step in range(7):
        torch.manual_seed(method.step)
        inputs, targets = torch.randn(3, 6, 5) + torch.arange(3.0)[:, None, None], torch.randint(3, (3, 6))
        with torch.random.fork_rng():
            theirs.update(list(zip(inputs, targets, strict=True)))
        method.update(inputs.flatten(0, 1), targets.flatten(), torch.arange(3).repeat_interleave(6))
    expected = getattr(theirs.network, "net", theirs.network).state_dict()
    for key, weight in method.network.state_dict().items():
        if weight.is_floating_point():
            torch.testing.assert_close(weight, expected[key], atol=2e-5, rtol=1e-4)
            assert not torch.allclose(weight, start[key], atol=1e-3), key


@pytest.mark.host
@pytest.mark.parametrize("name", DOMAINBEDS)
def test_on_domainbeds_data_sets_a_search_draws_its_values(host, name):
    theirs = host.hparams_registry.random_hparams(name, "PACS", host.misc.seed_hash(3, 1))
    ours = plan(
        Job(dataset="PACS", algorithm=name, output_dir="none", hparams_seed=3, trial_seed=1)
    ).config.hparams
    own = theirs.keys() - host.hparams_registry.default_hparams("ERM", "PACS").keys()
    assert {key: ours[key] for key in own} == {key: pytest.approx(theirs[key]) for key in own} != {}
    assert not {"PDE", "DFR"} & set(host.algorithms.ALGORITHMS)


@pytest.fixture
def train(asgdro, tmp_path):
    def call(name, *flags, dataset="ColoredDigits", folder="run", status=0, **hparams):
        flags += ("--algorithm", name, "--hparams", json.dumps(hparams), "--output_dir", tmp_path / folder)
        return asgdro("train", "--dataset", dataset, *flags, status=status)

    return call


@pytest.mark.parametrize("name", BASELINES)
def test_with_its_defaults_it_is_well_above_chance(train, tmp_path, name):
    train(name)
    record = torch.load(tmp_path / "run" / "selected.pt")["record"]
    assert (record["test_worst_group_acc"] > 0.65, record["step"] > 40) == (True, True)


@pytest.mark.parametrize("name", BASELINES)
def test_it_resumes_exactly_before_and_after_a_change_of_phase(train, tmp_path, monkeypatch, name):
    flags, save = ("--steps", 8, "--checkpoint_freq", 3), FolderStore.save
    train(name, *flags, folder="whole", **PHASES)

    def save_and_die(store, state):
        save(store, state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(FolderStore, "save", save_and_die)
        for _ in range(3):
            train(name, *flags, status=130, **PHASES)
    assert "resuming at step 7" in train(name, *flags, **PHASES).err
    assert_same_run(tmp_path / "run", tmp_path / "whole")


@pytest.mark.parametrize("name", BASELINES)
def test_it_runs_on_every_kind_of_input(train, tmp_path, wilds_data, name):
    pictures, steps = write_pictures(tmp_path), ("--steps", 3)
    rows = "".join(
        f"the game is {['good', 'awful'][i % 2]},{i / 9},{i % 2},{i // 2 % 2}\n" for i in range(80)
    )
    (tmp_path / "rows.csv").write_text("text,x,label,group\n" + rows)
    text = {"dataset": tmp_path / "rows.csv", "backbone": str(wilds_data / "text_model")}
    frozen = {"trainable_blocks": 0, "nonlinear_classifier": True}
    train(name, *steps, folder="0", dataset="DebugDigits", batch_size=4)
    train(name, *steps, folder="1", dataset=pictures, backbone="small_cnn", image_size=4, **frozen)
    train(name, *steps, folder="2", **text)
    train(name, *steps, "--feature_columns", "x", folder="3", dataset=tmp_path / "rows.csv")
    for folder in "0123":
        assert 0 < read_records(tmp_path / folder)[-1]["loss"] < 1e3
        load_run(tmp_path / folder)


def test_phases_scale_with_the_run_and_one_that_never_begins_is_named(train):
    irm = ALGORITHMS.find("IRM")()
    assert [irm.start_of("irm", steps) for steps in (5001, 400)] == [500, 40]
    assert "never begins" not in train("VREx", "--steps", 2).err
    assert "never begins" in train("VREx", "--steps", 2, folder="late", vrex_penalty_anneal_iters=500).err


@pytest.mark.parametrize("name", ["CORAL", "IB_IRM"])
def test_a_penalty_on_features_is_refused_on_a_bare_head(train, name):
    assert "only a linear head trains" in train(name, status=2, trainable_blocks=0).err


def test_what_compares_environments_needs_two_and_a_whole_batch(train, tmp_path):
    assert "micro_batch cannot cut it" in train("IRM", status=2, micro_batch=4).err
    options = {"dataset": write_pictures(tmp_path), "backbone": "small_cnn", "environments": "attributes"}
    assert "has only one" in train("VREx", "--groupby", "label", status=2, **options).err


def test_pde_warms_up_on_equal_groups_and_then_adds_a_few_at_a_time():
    data = load_data("ColoredDigits")
    settings = {"pde_warmup_share": 0.5, "pde_expansions": 2, "pde_examples": 10, "pde_lr_factor": 0.01}
    (stage,) = PDE(batch_size=64, lr=1, **settings).stages(None, data, Schedule(400, 16, None), seed=0)
    pools = [np.unique([stage.sampler(step) for step in range(n, n + 100)]) for n in (0, 100, 200, 300)]
    smallest, groups = min(data.task.group_sizes), data.train.groups.numpy()
    assert np.bincount(groups[pools[0]]).tolist() == [smallest] * 4
    assert [len(pool) - 4 * smallest for pool in pools] == [0, 0, 10, 20]
    assert set(pools[0]) < set(pools[2]) < set(pools[3])
    assert [stage.learning_rate(step) for step in (199, 200)] == [1, 0.01]


def test_dfr_is_selected_on_rows_that_it_did_not_fit_and_says_so(asgdro, train, tmp_path):
    whole = load_data("ColoredDigits")
    data = DFR().data_for(whole, seed=0)
    fitted, judged = set(data.set_aside.rows), set(data.evaluation["val"].rows)
    assert (fitted & judged, fitted | judged, len(fitted)) == (set(), set(whole.evaluation["val"].rows), 200)
    train("DFR", "--steps", 40)
    assert [record["step"] for record in read_records(tmp_path / "run")] == [39]
    for form in ("table", "json", "csv", "markdown", "latex", "html"):
        assert "trained on validation data" in asgdro("report", tmp_path, "--format", form).out


def test_dfr_fits_on_the_training_domains_alone():
    whole = load_data("DebugDigits", test_envs=(1,))
    data = DFR().data_for(whole, seed=0)
    sizes = [len(whole.evaluation[name]) for name in ("env0_out", "env2_out")]
    assert np.bincount(data.set_aside.groups).tolist() == [size // 2 for size in sizes]
    for name in ("env1_in", "env1_out"):
        assert data.evaluation[name] is whole.evaluation[name]


def test_dfrs_layer_is_the_logistic_regression():
    """With one group, every subset is the whole."""
    from asgdro_plugin.algorithms.methods.refitting import refit_last_layer
    from asgdro_plugin.data.grouped import Split, TensorSource

    inputs = torch.randn(60, 4, generator=torch.Generator().manual_seed(0)) * 3 + 1
    labels = (inputs[:, 0] + inputs[:, 1].sin() * 3 > 1).long()
    method = DFR(backbone="linear").build(Task((4,), ("a", "b"), ("g",), (60,), preprocessing="vectors"))
    refit_last_layer(method, Split(TensorSource(inputs), np.arange(60), labels, 0 * labels), 0.5, 2, seed=0)
    scaled = (inputs - inputs.mean(0)) / inputs.std(0, correction=0)
    expected = LogisticRegression(C=0.5, solver="liblinear", **_L1).fit(scaled, labels).predict_proba(scaled)
    np.testing.assert_allclose(method(inputs).softmax(1).detach(), expected, atol=2e-3)
