import shutil

import numpy as np
import pytest

from asgdro_plugin.data.grouped import Role
from asgdro_plugin.errors import UserError
from tests.support import load_data, write_image


def test_training_never_sees_held_out_rows():
    data = load_data("DebugDigits", test_envs=(1,))
    unseen = [data.evaluation[name].rows for name in ("env0_out", "env1_in", "env1_out", "env2_out")]
    assert sorted(np.concatenate([data.train.rows, *unseen])) == list(range(1797))
    assert [split.environment for split in data.with_role(Role.VALIDATION).values()] == [0, 2]


def test_classes_are_numbered_over_all_domains_and_hidden_files_are_ignored(tiny_pacs):
    root = tiny_pacs / "PACS"
    shutil.rmtree(root / "photo" / "dog")
    for hidden in [".ipynb_checkpoints/dog/a.png", "sketch/.ipynb_checkpoints/a.png", "sketch/dog/._a.png"]:
        write_image(root / hidden, 0)
    data = load_data("PACS", data_dir=tiny_pacs)
    assert data.task.class_names == ("dog", "house")
    assert data.evaluation["env2_in"].targets.tolist() == [1] * 4
    assert len(data.evaluation["env3_in"]) == 8


def test_a_wrong_number_of_domains_is_refused(tiny_pacs):
    shutil.rmtree(tiny_pacs / "PACS" / "photo")
    with pytest.raises(UserError, match=r"holds 3 domain folders.*with 4 domain"):
        load_data("PACS", data_dir=tiny_pacs)
