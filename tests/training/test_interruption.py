"""Real signals, a full disk and torchrun."""

import errno
import json
import os
import signal

import pytest
import torch

from asgdro_plugin import files, progress
from asgdro_plugin.training import fit
from tests.support import assert_same_run, forked, group_is_gone, read_records, start, wait_until


@pytest.fixture
def command(tiny_pacs):
    """With all that has state: augmentation, dropout, Adam, a schedule, and loader workers."""
    hparams = {"backbone": "small_cnn", "image_size": 8, "batch_size": 2, "resnet_dropout": 0.5, "lr": 0.01}
    hparams |= {"scheduler": "cosine", "warmup_steps": 3, "num_workers": 2}
    flags = [
        "--dataset",
        "PACS",
        "--data_dir",
        tiny_pacs,
        "--steps",
        61,
        "--checkpoint_freq",
        20,
        "--device",
        "cpu",
    ]
    return ["train", *flags, "--hparams", json.dumps(hparams), "--output_dir"]


def test_signals_to_the_whole_group_lose_nothing(command, asgdro, tmp_path):
    asgdro(*command, tmp_path / "whole")
    folder, last = tmp_path / "broken", tmp_path / "broken" / "last.pt"
    for number, status in [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 143)]:
        process, log = start(*command, folder), folder / "train.log"
        starts = log.read_text().count("61 steps") if log.exists() else 0
        try:
            wait_until(
                lambda log=log, starts=starts: last.exists() and log.read_text().count("61 steps") > starts
            )
        finally:
            os.killpg(process.pid, number)
        errors = process.communicate(timeout=60)[1]
        assert (process.returncode, "Traceback" in errors) == (status, False), errors
        if status > 0:
            assert f"Stopped after step {torch.load(last)['step']}," in errors
        wait_until(lambda process=process: group_is_gone(process), seconds=20)
    asgdro(*command, folder)
    assert_same_run(folder, tmp_path / "whole")


KILLED_WHILE_WRITING = """
import os, signal, sys, torch
from asgdro_plugin.cli.main import main
save, calls = torch.save, []
def die_half_way(content, file):
    calls.append(save(content, file))
    if len(calls) == 4:
        file.truncate(file.tell() // 2)
        os.kill(os.getpid(), signal.SIGKILL)
torch.save = die_half_way
main(sys.argv[1:])
"""


def test_sigkill_in_the_middle_of_a_checkpoint(command, asgdro, tmp_path):
    asgdro(*command, tmp_path / "whole")
    assert forked("-c", KILLED_WHILE_WRITING, *command, tmp_path / "broken", check=False).returncode == -9
    assert "resuming at step 1" in asgdro(*command, tmp_path / "broken").err
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


QUICK = ["train", "--dataset", "ColoredDigits", "--steps", 7, "--checkpoint_freq", 3, "--output_dir"]


def test_a_signal_during_an_evaluation(asgdro, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    printed = asgdro(*QUICK, tmp_path / "whole").err
    assert printed.index("Evaluating: 64/797") < printed.index("Step 0")
    evaluate = fit.Evaluator.__call__
    with monkeypatch.context() as patch:
        patch.setattr(
            fit.Evaluator, "__call__", lambda *a: signal.raise_signal(signal.SIGTERM) or evaluate(*a)
        )
        asgdro(*QUICK, tmp_path / "broken", status=143)
    assert read_records(tmp_path / "broken") == []
    asgdro(*QUICK, tmp_path / "broken")
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


def test_a_full_disk_between_evaluations(asgdro, tmp_path, monkeypatch):
    asgdro(*QUICK, tmp_path / "whole")
    writes = iter(range(9))

    def fill_up(_):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(fit, "SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr(files.os, "fsync", fill_up)
        assert "No space left on device. What was saved" in asgdro(*QUICK, tmp_path / "broken", status=2).err
    assert "resuming at step 3" in asgdro(*QUICK, tmp_path / "broken").err
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


def test_a_write_that_fails_inside_torch_save_gets_the_same_message(tmp_path):
    limited = "import resource, sys; sys.dont_write_bytecode = True; from asgdro_plugin.cli.main import main"
    limited += "; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000,) * 2); sys.exit(main())"
    finished = forked("-c", limited, *QUICK, tmp_path, check=False)
    assert (finished.returncode, "Traceback" in finished.stderr) == (2, False)
    assert "Cannot write" in finished.stderr
    assert not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize("flags", [[], ["--skip_model_save"]])
@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-50],
        lambda text: text.splitlines(True)[0],
        lambda text: text.replace(b"}\n", b"\n", 1),
    ],
)
def test_results_damaged_after_the_run_finished_are_restored(asgdro, tmp_path, damage, flags):
    asgdro(*QUICK, tmp_path / "run", *flags)
    results = tmp_path / "run" / "results.jsonl"
    whole = results.read_bytes()
    results.write_bytes(damage(whole))
    assert "is cut off or damaged" in asgdro("report", tmp_path, status=2).err
    assert (
        "Deleted 0"
        in asgdro("sweep", "delete_incomplete", "--output_dir", tmp_path, "--skip_confirmation").out
    )
    asgdro(*QUICK, tmp_path / "run", *flags)
    assert results.read_bytes() == whole


def test_torchrun_equals_one_process_and_resumes(asgdro, tmp_path):
    flags = ["train", "--dataset", "DebugDigits", "--steps", 6, "--checkpoint_freq", 2, "--device", "cpu"]
    flags += ["--hparams", '{"batch_size": 5, "optimizer": "sgd", "lr": 0.1}', "--output_dir"]
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "--nproc_per_node",
        2,
    ]
    asgdro(*flags, tmp_path / "one")
    assert (
        forked(*torchrun, "-m", "asgdro_plugin", *flags, tmp_path / "two").stdout.count("Selected step") == 1
    )
    one, two = (torch.load(tmp_path / name / "last.pt") for name in ("one", "two"))
    torch.testing.assert_close(two["model"], one["model"], atol=1e-5, rtol=0)
    torch.testing.assert_close(two["predictions"], one["predictions"])
    (tmp_path / "two" / "done").unlink()
    assert "processes is 2 there" in asgdro(*flags, tmp_path / "two", status=2).err
    assert "resuming at step 6" in forked(*torchrun, "-m", "asgdro_plugin", *flags, tmp_path / "two").stderr
