"""Checks that run in the root of a checkout of SWAD's family. The first argument names one."""

import io
import sys
from argparse import Namespace
from pathlib import Path
from types import ModuleType

import torch
from sconf import Config

sys.path[0] = str(Path.cwd())
sys.modules.setdefault("clip", ModuleType("clip"))  # MIRO imports it, for backbones that no test uses.

from domainbed import algorithms, datasets, hparams_registry  # noqa: E402
from domainbed.lib import swa_utils  # noqa: E402

TINY = {"backbone": "test_resnet", "image_size": 32}


def config(name, **given):
    defaults = hparams_registry.default_hparams(name, "PACS")
    return Config("config.yaml", {"pretrained": False, **given}, default=defaults)


def build(name, hparams):
    torch.manual_seed(0)
    return algorithms.get_algorithm_class(name)((3, 224, 224), 2, 2, hparams)


def batch(step):
    x = torch.randn(2, 4, 3, 32, 32, generator=torch.Generator().manual_seed(step))
    return {"x": list(x), "y": [torch.tensor([0, 1, 0, 1]), torch.tensor([1, 1, 0, 1])], "step": step}


def own_erm():
    erm = build("ERM", config("ERM"))
    print(dict(erm.hparams), erm.update(**batch(0)), erm.predict(batch(1)["x"][0]).tolist())


def ours(data_dir, clip):
    for optimizer in ("adam", "sgd"):
        asam_without_rho_is_erm(optimizer)
    for name in ("ASAM", "LISA", "SmoothedASGDRO"):
        swad_averages(name, config(name, **TINY, lr=0.01, freeze_bn=False), batch)
    swad_averages("ASGDRO", config("ASGDRO", **TINY, lr=0.01), batch)
    for name in ("CLIP", "DPLCLIP", "DPLCLIP_GroupDRO", "DPLCLIP_ASGDRO"):
        hparams = config(name, clip_backbone=clip, pretrained=True, mlp_width=8)
        args = Namespace(
            dataset="PACS", data_dir=data_dir, holdout_fraction=0.2, trial_seed=0, algorithm=name
        )
        splits = datasets.get_dataset([0], args, hparams)[1]
        batches = [next(iter(torch.utils.data.DataLoader(split, 4))) for split, _ in splits[1:3]]
        lists = {key: [each[key] for each in batches] for key in "xy"}
        assert (hparams["class_names"], lists["x"][0].ndim) == (["dog", "house"], 2)
        swad_averages(name, hparams, lambda _, lists=lists: lists)


def asam_without_rho_is_erm(optimizer):
    given = {**TINY, "optimizer": optimizer, "lr": 0.01, "weight_decay": 0.1}
    pair = [build("ASAM", config("ASAM", rho=0, **given)), build("ERM", config("ERM", **given))]
    for algorithm in pair:
        algorithm.double()
        for step in range(3):
            algorithm.update([x.double() for x in batch(step)["x"]], batch(step)["y"])
    torch.testing.assert_close(*(algorithm.network.state_dict() for algorithm in pair))


def swad_averages(name, hparams, batch_at):
    algorithm, expected, history = build(name, hparams), build(name, hparams), []
    averaged = swa_utils.AveragedModel(algorithm)
    for step in range(3):
        algorithm.update(**batch_at(step))
        averaged.update_parameters(algorithm, step=step)
        history.append([parameter.detach().clone() for parameter in algorithm.parameters()])
    for parameter, *values in zip(expected.parameters(), *history, strict=True):
        parameter.data = torch.stack(values).mean(0)
    x = batch_at(0)["x"][0]
    for model in (averaged, expected):
        if not hparams["freeze_bn"]:
            swa_utils.update_bn(iter([[{"x": x}]]), model, 1, "cpu")
        model.eval()
    torch.testing.assert_close(averaged.predict(x), expected.predict(x), atol=1e-3, rtol=1e-3)
    assert name == "CLIP" or not torch.equal(averaged.predict(x), algorithm.eval().predict(x))
    if hasattr(algorithm, "method"):
        torch.save(algorithm.state_dict(), file := io.BytesIO())
        expected.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
        torch.testing.assert_close(expected.predict(x), algorithm.eval().predict(x))
    if name == "ASAM":
        assert algorithm.train().clone().update(**batch_at(3)) == algorithm.update(**batch_at(3))


def same_step_as_the_authors():
    """Their class keeps the name, so ours goes by a plugin's."""
    given = {**TINY, "lr": 0.001, "groupdro_eta": 0.5}
    pair = [build(name, config(name, smoothing=0, **given)) for name in ("ASGDRO", "SmoothedASGDRO")]
    assert [hasattr(algorithm, "method") for algorithm in pair] == [False, True]
    for algorithm in pair:
        algorithm.double()
        for step in range(3):
            algorithm.update([x.double() for x in batch(step)["x"]], batch(step)["y"])
    torch.testing.assert_close(*(algorithm.network.state_dict() for algorithm in pair), atol=1e-6, rtol=0)


globals()[sys.argv[1]](*sys.argv[2:])
