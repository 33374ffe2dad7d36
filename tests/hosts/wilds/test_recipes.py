"""The recipes against the authors' scripts, and the values that stored work keeps."""

import json

import pytest

from asgdro_plugin.config.flags import Job
from asgdro_plugin.runs.plan import plan
from asgdro_plugin.sweeps.expansion import expand
from asgdro_plugin.sweeps.experiment import Experiment
from asgdro_plugin.sweeps.stored_jobs import StoredJobs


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
        experiment = Experiment(datasets=dataset, algorithms=algorithm, n_hparams=1, hparams=hparams)
        found = expand([experiment], StoredJobs(tmp_path)).jobs[0].config.hparams
        return found["rho"], found["max_grad_norm"]

    assert (values(), values(defaults_version=1)) == (new, old)
    (tmp_path / ".jobs").touch()
    assert values() == old


def test_null_turns_a_recipes_clipping_off():
    def clipping(**hparams):
        job = Job(dataset="civilcomments", algorithm="ERM", output_dir="", hparams=json.dumps(hparams))
        return plan(job).algorithm.max_grad_norm

    assert (clipping(), clipping(max_grad_norm=None)) == (1, None)
