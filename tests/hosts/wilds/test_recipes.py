"""The recipes against the authors' scripts, and the values that stored work keeps."""

import json

import pytest

from asgdro_plugin.records.sweep_folder import JOB_LIST
from asgdro_plugin.training.job import Job
from asgdro_plugin.training.plan import plan


def planned(root, dataset, algorithm="ASGDRO", **hparams):
    return plan(Job(dataset=dataset, algorithm=algorithm, output_dir=root / "a", hparams=json.dumps(hparams)))


@pytest.mark.parametrize("algorithm", ["ASGDRO", "ASAM"])
@pytest.mark.parametrize(
    ("dataset", "new", "old"),
    [
        ("camelyon17", (0.5, None), (0.2, None)),
        ("civilcomments", (0.5, 1.0), (0.2, None)),
        ("fmow", (0.05, None), (0.05, None)),
        ("rxrx1", (0.8, None), (0.8, None)),
        ("amazon", (0.2, None), (0.2, None)),
    ],
)
def test_rho_and_clipping_of_new_runs_and_of_older_sweeps(tmp_path, dataset, algorithm, new, old):
    def values(**hparams):
        settings = planned(tmp_path, dataset, algorithm, **hparams).algorithm
        return settings.rho, settings.max_grad_norm

    assert (values(), values(defaults_version=1)) == (new, old)
    (tmp_path / JOB_LIST).touch()
    assert values() == old


def test_a_stored_run_keeps_its_values(tmp_path):
    (tmp_path / JOB_LIST).touch()
    begun = planned(tmp_path, "civilcomments").identity
    resumed = planned(tmp_path / "elsewhere", "civilcomments").with_defaults_of(begun).algorithm
    assert (resumed.rho, resumed.max_grad_norm) == (0.2, None)


def test_only_runs_that_the_revision_touches_record_a_version(tmp_path):
    assert not planned(tmp_path, "camelyon17", "ERM").hparams.keys() & {"defaults_version", "rho"}
    assert "defaults_version" not in planned(tmp_path, "camelyon17", rho=1).hparams
    assert planned(tmp_path, "civilcomments", "ERM").hparams["max_grad_norm"] == 1
    assert planned(tmp_path, "civilcomments", max_grad_norm=None).algorithm.max_grad_norm is None
