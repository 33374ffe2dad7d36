import shutil

import pytest
import torch

from asgdro_plugin import load_run
from asgdro_plugin.errors import UserError
from asgdro_plugin.runs.domainbed.models import load_host_model


def zeroed(file):
    content = file.read_bytes()
    middle = len(content) // 2
    file.write_bytes(content[:middle] + bytes(4096) + content[middle + 4096 :])


def cut_short(file):
    file.write_bytes(file.read_bytes()[:-100])


def command(folder, steps):
    """Nothing is learnt, so the first record is selected."""
    flags = [
        "--dataset",
        "ColoredDigits",
        "--checkpoint_freq",
        1,
        "--hparams",
        '{"lr": 0, "freeze_bn": true}',
    ]
    return "train", *flags, "--steps", steps, "--output_dir", folder


@pytest.mark.parametrize("damage", [zeroed, cut_short, lambda file: file.unlink()])
def test_a_damaged_model_is_made_again_from_the_last(asgdro, tmp_path, damage):
    asgdro(*command(tmp_path, 1))
    selected, predictions = tmp_path / "selected.pt", tmp_path / "predictions.pt"
    before = torch.load(selected)
    for mend in (lambda: load_run(tmp_path), lambda: asgdro(*command(tmp_path, 1))):
        damage(selected)
        mend()
        after = torch.load(selected)
        assert (after.keys(), after["record"]) == (before.keys(), before["record"])
        torch.testing.assert_close(after["model"], before["model"], atol=0, rtol=0)
    damage(predictions)
    assert "made again" in asgdro(*command(tmp_path, 1)).err
    torch.testing.assert_close(torch.load(predictions)["predictions"], before["predictions"])


@pytest.mark.parametrize("damage", [zeroed, cut_short])
def test_another_steps_model_never_stands_in(asgdro, tmp_path, damage):
    asgdro(*command(tmp_path, 2))
    damage(tmp_path / "selected.pt")
    with pytest.raises(UserError, match=r"Cannot read .*selected\.pt.*holds step 1 and not 0"):
        load_run(tmp_path)
    assert "selected.pt" in asgdro(*command(tmp_path, 2), status=2).err
    damage(tmp_path / "last.pt")
    with pytest.raises(UserError, match=r"Cannot read the checkpoint .*last\.pt"):
        load_run(tmp_path, "last")


def test_domainbeds_model_is_checked_too(tmp_path):
    torch.save({"model_dict": {"weight": torch.ones(9999)}}, tmp_path / "model.pkl")
    zeroed(shutil.copy(tmp_path / "model.pkl", tmp_path / "damaged.pkl"))
    with pytest.raises(UserError, match="cut off or damaged"):
        load_host_model(tmp_path / "damaged.pkl")
