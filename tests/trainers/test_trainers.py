import os
import socket
import sys
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch
from torch.utils.data import DataLoader

from asgdro_plugin import ASGDRO
from asgdro_plugin.trainers.setups import check_accelerator
from tests.forking import Fork
from tests.support import ROOT
from tests.trainers import contest
from tests.trainers.contest import OPTIONS, examples, losses_of, padded, parts

transformers = pytest.importorskip("transformers", "4.57.1")
TRAINERS = ["accelerate", "huggingface", "lightning"]


@pytest.fixture(autouse=True)
def fresh_accelerate(monkeypatch):
    """It keeps its settings in globals and in the environment."""
    from accelerate.state import AcceleratorState, GradientState

    monkeypatch.setattr(os, "environ", os.environ.copy())
    yield
    AcceleratorState._reset_state(True)
    GradientState._reset_state()


@pytest.mark.parametrize("more", [{}, {"perturbation": "momentum"}, {"perturbation": "per_group"}], ids=str)
@pytest.mark.parametrize("name", TRAINERS)
def test_it_reaches_the_plain_loops_weights_also_after_a_resume(name, more, tmp_path):
    contest.check(getattr(contest, name), tmp_path, 1, OPTIONS | more)


@pytest.mark.parametrize("name", TRAINERS)
def test_so_do_two_processes(name, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    shared = {**os.environ, **meeting, "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "GROUP_RANK": "0"}
    command = ["-m", "tests.trainers.contest", name, tmp_path]
    ranks = [Fork(command, ROOT, shared | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]
    for printed, errors in [process.communicate(timeout=240) for process in ranks]:
        assert "passed" in printed, errors[-3000:]


def test_the_plain_step_refuses_a_batch_that_accelerate_would_drop():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    model, optimizer = accelerator.prepare(*parts()[:2])
    robust, batch = ASGDRO(model, optimizer, 3), padded(examples(1))
    with accelerator.accumulate(model), pytest.raises(ValueError, match="AcceleratedASGDRO"):
        robust.step(losses_of(model), batch, groups=batch["group"])


def test_accelerates_loss_scaler_changes_nothing_and_saving_between_steps_warns():
    from accelerate import Accelerator

    from asgdro_plugin.trainers.accelerate import AcceleratedASGDRO

    accelerator, batch, (alone, optimizer, _) = Accelerator(cpu=True), padded(examples(1)), parts()
    ASGDRO(alone, optimizer, 3).step(losses_of(alone), batch, groups=batch["group"])
    accelerator.scaler = torch.amp.GradScaler("cpu")
    model, optimizer = accelerator.prepare(*parts()[:2])
    robust = AcceleratedASGDRO(accelerator, model, optimizer, 3)
    robust.step(losses_of(model), batch, groups=batch["group"])
    torch.testing.assert_close(model.state_dict(), alone.state_dict())
    robust.accumulate(batch, groups=batch["group"])
    with pytest.warns(RuntimeWarning, match="not saved"):
        robust.state_dict()


@pytest.mark.parametrize("kind", ["FSDP", "DEEPSPEED", "MEGATRON_LM", "XLA"])
def test_sharded_weights_are_refused(kind):
    from accelerate import DistributedType

    with pytest.raises(ValueError, match=kind):
        check_accelerator(SimpleNamespace(distributed_type=DistributedType(kind)))


@pytest.mark.parametrize(
    ("options", "edit", "message"),
    [
        ({"max_grad_norm": 1}, {}, "TrainingArguments"),
        ({"compute_loss_func": print}, {}, "Override `losses`"),
        ({"group_column": "site"}, {}, "has no 'site'"),
        ({}, {"labels": 0.5}, "override `losses`"),
        ({}, {"group": 3}, "range 0 to 2"),
    ],
)
def test_what_hugging_faces_trainer_refuses(tmp_path, options, edit, message):
    with pytest.raises(ValueError, match=message):
        contest.trainer_for(tmp_path, [row | edit for row in examples(1)], options).train()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training_step", "Move your"),
        ("configure_callbacks", "Nothing would train"),
        ("backward", "Move yours"),
    ],
)
def test_what_lightning_refuses(override, message):
    module = contest.lightning_module({})
    setattr(type(module), override, lambda self, *_: [])
    with pytest.raises(ValueError, match=message):
        contest.lightning_trainer(enable_checkpointing=False).fit(
            module, DataLoader(examples(1), collate_fn=padded)
        )
    with pytest.raises(ValueError, match="Did you mean 'rho'"):
        contest.lightning_module({"rh0": 1})


@pytest.mark.parametrize("hook", ["on_after_backward", "on_before_optimizer_step"])
def test_a_lightning_callback_can_mask_the_gradient(hook):
    from lightning import Callback

    def mask(self, trainer, module, *_):
        gradient = module.model.classifier.weight.grad
        norms.append(float(gradient.norm()))
        gradient.zero_()

    module, norms = contest.lightning_module({}), []
    module.optimizer.param_groups[0]["weight_decay"] = 0
    layer = module.model.classifier
    weight, bias = layer.weight.detach().clone(), layer.bias.detach().clone()
    masking = type("Masking", (Callback,), {hook: mask})()
    trainer = contest.lightning_trainer(enable_checkpointing=False, max_steps=2, callbacks=masking)
    trainer.fit(module, DataLoader(examples(1), 4, collate_fn=padded))
    assert [norm > 0 for norm in norms] == [True, True]
    assert (torch.equal(layer.weight, weight), torch.equal(layer.bias, bias)) == (True, False)


def test_a_checkpoint_of_the_model_alone_keeps_the_group_weights(tmp_path):
    def weights_at(event, steps, checkpoint):
        trainer, seen = contest.trainer_for(tmp_path, examples(1), OPTIONS, save_only_model=True), []
        trainer.args.max_steps = steps
        hooks = {event: lambda *_, **__: seen.append(trainer.robust.group_weights)}
        trainer.add_callback(type("Watching", (transformers.TrainerCallback,), hooks))
        trainer.train(checkpoint)
        return seen[0]

    checkpoint = tmp_path / "checkpoint-2"
    saved = weights_at("on_save", 2, None)
    assert saved.std() > 0.01
    assert torch.equal(weights_at("on_step_begin", 3, str(checkpoint)), saved)
    (checkpoint / "asgdro.pt").unlink()
    with pytest.warns(UserWarning, match="start equal"):
        weights_at("on_step_begin", 3, str(checkpoint))


def test_a_loss_of_the_models_own_is_not_ignored(tmp_path):
    trainer = contest.trainer_for(tmp_path, examples(1), {})
    trainer.model.register_forward_hook(lambda *call: {**call[-1], "loss": 2 * call[-1].loss})
    with pytest.raises(ValueError, match="another loss than cross-entropy"):
        trainer.train()


def test_lightnings_mixed_precision_reaches_the_passes():
    module, seen = contest.lightning_module({}), set()
    module.model.classifier.register_forward_hook(lambda *call: seen.add(call[-1].dtype))
    trainer = contest.lightning_trainer(enable_checkpointing=False, precision="bf16-mixed", max_steps=1)
    trainer.fit(module, DataLoader(examples(1), 4, collate_fn=padded))
    assert (seen, trainer.callback_metrics["train_loss"] > 0) == ({torch.bfloat16}, True)


@pytest.mark.parametrize("name", TRAINERS)
def test_a_missing_extra_is_named(name, monkeypatch):
    import_module(module := f"asgdro_plugin.trainers.{name}")
    monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, "lightning" if name == "lightning" else "accelerate", None)
    with pytest.raises(ImportError, match=rf"pip install 'asgdro_plugin\[{name}\]'"):
        import_module(module)
