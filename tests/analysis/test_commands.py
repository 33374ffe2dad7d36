import json
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from asgdro_plugin import load_run
from asgdro_plugin.analysis import top_eigenvalues
from asgdro_plugin.analysis.flags import FigureSettings, Places
from asgdro_plugin.analysis.runs import open_run
from asgdro_plugin.analysis.saliency import Pictures
from asgdro_plugin.cli.main import main
from asgdro_plugin.data.examples import Examples
from asgdro_plugin.data.grouped import Split
from tests.core.toy import cross_entropy_of
from tests.support import FIXTURES, forked, load_data, read_records, write_image

QUICK = ["--samples", 4, "--k", 1, "--tolerance", 0.1]
SMALL = {"backbone": "small_cnn", "image_size": 12, "batch_size": 4, "num_workers": 0}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    for algorithm in ("ERM", "ASGDRO"):
        for trial in "01":
            flags = [
                "--algorithm",
                algorithm,
                "--trial_seed",
                trial,
                "--output_dir",
                folder / f"{algorithm}{trial}",
            ]
            main(["train", "--dataset", "ColoredDigits", "--steps", "20", *map(str, flags)])
    return folder


@pytest.fixture
def train(asgdro, tmp_path):
    def call(name, dataset, hparams, *flags):
        given = ["--dataset", dataset, "--hparams", json.dumps(hparams), "--steps", 2, *flags]
        asgdro("train", *given, "--output_dir", tmp_path / name)
        return tmp_path / name

    return call


def rows_of(asgdro, *arguments):
    return json.loads(asgdro("hessian", *arguments, "--format", "json").out)


def accuracy(run, split):
    examples = run.examples.split(split)
    return (
        (run.model(examples.source.load(examples.rows)).argmax(1) == examples.targets).float().mean().item()
    )


def test_each_row_is_the_hessian_of_its_examples(asgdro, sweep):
    rows = rows_of(asgdro, sweep / "ASGDRO0", "--samples", 60, "--k", 1)
    data, model = load_data("ColoredDigits"), load_run(sweep / "ASGDRO0")
    assert [row["group"] for row in rows] == [*data.task.group_names, "majority", "minority", "all"]
    assert [row["examples"] for row in rows] == [60, 25, 25, 60, 60, 50, 60]
    for row, groups in [(rows[1], [1]), (rows[5], [1, 2])]:
        chosen = np.isin(data.train.groups, groups)
        x, y = data.train.source.load(data.train.rows[chosen]), data.train.targets[chosen]
        expected = top_eigenvalues(model, cross_entropy_of(model), [(x, y)], k=1)
        loss = F.cross_entropy(model(x), y)
        norm = torch.cat([g.flatten() for g in torch.autograd.grad(loss, model.parameters())]).norm()
        found = [*row["eigenvalues"], row["loss"], row["gradient_norm"]]
        assert found == pytest.approx([*expected, loss.item(), norm.item()], rel=1e-3)


def test_a_sweep_gives_the_papers_table(asgdro, sweep, monkeypatch):
    monkeypatch.setattr("asgdro_plugin.progress.SECONDS_BETWEEN_LINES", 0)
    flags = [sweep, *QUICK, "--groups"]
    printed = asgdro("hessian", *flags, "--format", "markdown")
    assert "Hessian: 1/42" in printed.err
    header, _, erm, ours = printed.out.splitlines()[-4:]
    assert header == "| Algorithm | Runs | Examples | Largest, majority | Largest, minority | Largest, all |"
    values = [
        r["eigenvalues"][0] for r in rows_of(asgdro, *flags) if (r["title"], r["kind"]) == ("ERM", "all")
    ]
    mean, error = map(float, erm.split("|")[-2].split("±"))
    assert (mean, error) == pytest.approx(
        (np.mean(values), abs(values[0] - values[1]) / 2 / 2**0.5), rel=0.05
    )
    assert ours.startswith("| ASGDRO | 2 | 4 / 4 / 4 |")


@pytest.mark.parametrize(
    ("sizes", "classes", "minority"),
    [
        ([3498, 184, 56, 1057], [0, 0, 1, 1], [1, 2]),  # Waterbirds
        ([7163, 6687, 2288, 139], [0, 0, 1, 1], [3]),  # A tenth of CelebA
        ([90, 10], [0, 1], [1]),
        ([50, 60, 0], [0, 0, 1], []),
    ],
)
def test_which_groups_are_the_minority(sizes, classes, minority):
    groups = torch.repeat_interleave(torch.tensor(sizes))
    train = Split(None, np.arange(len(groups)), torch.tensor(classes)[groups], groups)
    assert Examples(None, list(map(str, sizes)), {"train": train}).majority_and_minority()[1] == minority


def test_the_figure(asgdro, sweep, tmp_path, monkeypatch):
    monkeypatch.setattr("asgdro_plugin.progress.SECONDS_BETWEEN_LINES", 0)
    monkeypatch.chdir(tmp_path)
    printed = asgdro("gradcam", sweep)
    assert (printed.out, "Grad-CAM: 1/4" in printed.err) == ("gradcam.png\n", True)
    # Four groups; the image and two algorithms. Releases of matplotlib round differently.
    assert Image.open("gradcam.png").size == pytest.approx((498, 708), abs=1)
    assert "exists" in asgdro("gradcam", sweep, status=2).err
    odd = shutil.copytree(sweep / "ERM1", tmp_path / "$\\x$ <b>")
    asgdro("gradcam", sweep / "ERM0", odd, "--groups", "5-9, RED", 0, "--output", "new/a.svg")
    assert all(
        text in (tmp_path / "new/a.svg").read_text() for text in ("ERM (ERM0)", "$\\x$ &lt;b&gt;", "5-9, red")
    )


def test_runs_of_other_sizes_and_splits_get_the_same_images(train, tiny_pacs, tiny_clip):
    place = ["--data_dir", tiny_pacs]
    folders = [
        train("cnn", "PACS", SMALL, *place),
        train(
            "vit",
            "PACS",
            {**SMALL, "backbone": "test_vit", "pretrained": False, "image_size": 48},
            *place,
            "--test_envs",
            2,
            "--trial_seed",
            2,
        ),
        train(
            "clip", "PACS", {"clip_backbone": tiny_clip, "batch_size": 2}, *place, "--algorithm", "DPLCLIP"
        ),
    ]
    runs = [open_run(folder, Places()) for folder in folders]
    pictures = Pictures(runs, FigureSettings(per_group=2))
    columns = [pictures.column(run) for run in runs]
    assert pictures.groups == list("AACCPPSS")
    assert [column.maps.shape[1:] for column in columns] == [(3, 3), (3, 3), (4, 4)]
    for column in columns:  # The second class is the bright one.
        assert (column.images.mean((1, 2, 3)) > 0).long().tolist() == pictures.classes
        assert column.maps.any()


def test_the_hessian_of_prompts_text_and_regression(
    asgdro, train, tiny_pacs, tiny_clip, wilds_data, tmp_path
):
    prompts = {"clip_backbone": tiny_clip, "batch_size": 2, "mlp_width": 4, "num_domain_tokens": 1}
    text = {"backbone": str(wilds_data / "text_model"), "batch_size": 2}
    runs = [
        train("prompts", "PACS", prompts, "--data_dir", tiny_pacs, "--algorithm", "DPLCLIP_ASGDRO"),
        train("text", "civilcomments", text, "--data_dir", wilds_data),
        train("regression", "poverty", {**SMALL, "batch_size": 2}, "--data_dir", wilds_data),
    ]
    for run in runs:
        assert rows_of(asgdro, run, *QUICK, "--split", "val", "--groups")[-1]["eigenvalues"][0] > 0
    figure = ["--output", tmp_path / "a.png"]
    assert "is for images" in asgdro("gradcam", runs[1], *figure, status=2).err
    assert "explains a class" in asgdro("gradcam", runs[2], *figure, status=2).err
    frozen = train(
        "frozen", "PACS", {"clip_backbone": tiny_clip}, "--data_dir", tiny_pacs, "--algorithm", "CLIP"
    )
    assert "trains nothing" in asgdro("hessian", frozen, status=2).err


def test_runs_that_held_out_different_domains(asgdro, train):
    folders = [train(str(env), "DebugDigits", {"batch_size": 2}, "--test_envs", env) for env in (0, 2)]
    runs = [open_run(folder, Places()) for folder in folders]
    shown = Pictures(runs, FigureSettings(per_group=8)).column(runs[0]).images
    for run in runs:
        seen = run.examples.source.load(run.examples.splits["train"].rows)
        assert torch.cdist(shown.flatten(1), seen.flatten(1)).min() > 0.1
    assert "do not compare" in asgdro("hessian", *folders, *QUICK, "--split", "test", "--groups").err


def test_it_is_the_averaged_model_that_is_analysed(train):
    folder = train("a", "ColoredDigits", {"weight_average": True, "lr": 0.05})
    run, x = open_run(folder, Places()), torch.rand(2, 3, 8, 8)
    torch.testing.assert_close(run.model(x), load_run(folder)(x))
    assert run.model(x).requires_grad
    assert not torch.allclose(run.model(x), load_run(folder).train()(x))


def test_data_that_moved_or_changed(asgdro, train, tiny_pacs, tmp_path):
    named, own = train("a", "PACS", SMALL, "--data_dir", tiny_pacs), train("b", tiny_pacs / "PACS", SMALL)
    expected = rows_of(asgdro, named, own, *QUICK)
    moved = tiny_pacs.rename(tmp_path / "moved")
    assert "--data_dir" in asgdro("hessian", named, status=2).err
    assert "--dataset" in asgdro("hessian", own, status=2).err
    assert rows_of(asgdro, named, own, *QUICK, "--data_dir", moved, "--dataset", moved / "PACS") == expected
    write_image(moved / "PACS" / "art_painting" / "dog" / "more.png", 0)
    assert "is not what" in asgdro("hessian", named, "--data_dir", moved, status=2).err


@pytest.mark.parametrize("command", ["hessian", "gradcam"])
def test_refusals(asgdro, sweep, train, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    run = sweep / "ERM0"
    for message, arguments in [
        ("no run at", ["nowhere"]),
        ("kept its models", [train("bare", "ColoredDigits", {}, "--skip_model_save")]),
        ("not a model", [run / "results.jsonl"]),
        ("given twice", [run, run / "selected.pt"]),
        ("not a model", [run / "predictions.pt"]),
        ("Did you mean 'test'", [run, "--split", "tset"]),
        ("1 (0-4, green)", [run, "--groups", "blue"]),
        ("--seed is -1", [run, "--seed", -1]),
    ]:
        assert message in asgdro(command, *arguments, status=2).err
    if command == "gradcam":
        assert "different data" in asgdro(command, run, train("d", "DebugDigits", {}), status=2).err
    assert not list(tmp_path.glob("*.png"))


def test_a_run_of_format_1(asgdro):
    assert len(rows_of(asgdro, FIXTURES / "format_1" / "unfinished_run", *QUICK)) == 7


@pytest.mark.host
@pytest.mark.parametrize(
    ("dataset", "algorithm", "hparams", "needs_checkout"),
    [
        ("PACS", "ASGDRO", {**SMALL, "weight_average": True}, False),
        ("Debug28", "GroupDRO", {"num_workers": 0, "batch_size": 2}, True),
        ("DebugDigits", "DANN", {"batch_size": 16, "lr_g": 0.01}, True),
    ],
)
def test_a_run_of_domainbeds(
    asgdro, domainbed_dir, tiny_pacs, tmp_path, dataset, algorithm, hparams, needs_checkout
):
    flags = [
        "--dataset",
        dataset,
        "--algorithm",
        algorithm,
        "--hparams",
        json.dumps(hparams),
        "--hparams_seed",
        1,
    ]
    flags += [
        "--data_dir",
        tiny_pacs,
        "--output_dir",
        tmp_path,
        "--steps",
        12,
        "--test_envs",
        1,
        "--trial_seed",
        2,
    ]
    forked("-m", "domainbed.scripts.train", *flags, cwd=domainbed_dir)
    checkout = domainbed_dir if needs_checkout else tmp_path
    run = open_run(tmp_path, Places(domainbed_dir=checkout))
    assert accuracy(run, "test") == pytest.approx(read_records(tmp_path)[-1]["env1_in_acc"])
    where = [tmp_path, "--domainbed_dir", checkout]
    assert rows_of(asgdro, *where, *QUICK, "--groups")[-1]["eigenvalues"][0] > 0
    asgdro("gradcam", *where, "--output", tmp_path / "a.png")
    if needs_checkout:
        assert "--domainbed_dir" in asgdro("hessian", tmp_path, "--domainbed_dir", tmp_path, status=2).err


@pytest.mark.host
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_hosts_own_resnet_needs_no_checkout(host, tiny_pacs, tmp_path, monkeypatch):
    real = host.networks.torchvision.models.resnet18
    monkeypatch.setattr(host.networks.torchvision.models, "resnet18", lambda pretrained: real())
    hparams = {
        **host.hparams_registry.default_hparams("ERM", "PACS"),
        "resnet18": True,
        "resnet50_augmix": False,
    }
    algorithm, x = host.algorithms.ERM((3, 224, 224), 2, 3, hparams), torch.randn(1, 3, 224, 224)
    args = {"dataset": "PACS", "algorithm": "ERM", "data_dir": str(tiny_pacs), "test_envs": [0]}
    saved = {"args": {**args, "trial_seed": 0, "seed": 0, "holdout_fraction": 0.2}, "model_hparams": hparams}
    saved |= {"model_input_shape": (3, 224, 224), "model_num_classes": 2, "model_num_domains": 3}
    torch.save({**saved, "model_dict": algorithm.state_dict()}, tmp_path / "model.pkl")
    run = open_run(tmp_path, Places(domainbed_dir=tmp_path))
    torch.testing.assert_close(run.model(x), algorithm.eval().predict(x), atol=1e-4, rtol=0)


@pytest.mark.parametrize("command", ["hessian", "gradcam"])
def test_no_code_in_a_model_file_runs(asgdro, tmp_path, monkeypatch, command):
    class Touching:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    monkeypatch.chdir(tmp_path)
    file = tmp_path / "model.pkl"
    for content, message in [({"args": Touching()}, "could run code"), ({"a": 1}, "lacks the settings")]:
        torch.save(content, file)
        assert message in asgdro(command, file, status=2).err
    file.write_bytes(file.read_bytes()[:100])
    assert "cut off or damaged" in asgdro(command, file, status=2).err
    assert not (tmp_path / "ran").exists()
