"""Each model is served from the exported files alone, and compared with the run's."""

import json
import resource
import shutil
import sys

import numpy as np
import onnxruntime
import pandas
import pytest
import torch
from PIL import Image, ImageOps
from tokenizers import Tokenizer

from asgdro_plugin import export, load_run, train
from tests.api.support import QUICK, people
from tests.serving.server import serve
from tests.support import FIXTURES, ROOT, contents, write_pictures

pytest.importorskip("torch", "2.9")
STORED_RUN = FIXTURES / "format_1/sweep/runs/ColoredDigits_ERM_c865b15b5f_draw0_trial0"


def served(file, inputs):
    return onnxruntime.InferenceSession(file).run(None, inputs)


def assert_serves(model, examples, file, outputs):
    logits, probabilities = outputs
    expected = model(model.preprocess(examples)).detach()
    np.testing.assert_allclose(logits, expected, atol=2e-4)
    np.testing.assert_allclose(probabilities, expected.softmax(1), atol=2e-4)
    assert json.loads(file.with_suffix(".json").read_text())["class_names"] == model.class_names


def recipe_of(file):
    return json.loads(file.with_suffix(".json").read_text())["preprocessing"]


def test_vectors(asgdro, tmp_path):
    frame, file = (
        people().mask(np.eye(240, 4, -3, dtype=bool) & [True, False, False, False]),
        tmp_path / "m.onnx",
    )
    model = train(frame, "ASGDRO", tmp_path / "run", {"weight_average": True}, **QUICK)
    assert asgdro("export", tmp_path / "run", "--output", file).out.split() == [
        str(file),
        str(tmp_path / "m.json"),
    ]

    assert_serves(model, frame, file, serve(file, frame.to_dict("records")))
    assert str(ROOT).encode() not in file.read_bytes()
    file.unlink()
    before = contents(tmp_path)
    assert "m.json exists" in asgdro("export", tmp_path / "run", "--output", file, status=2).err
    assert "ends in .onnx" in asgdro("export", tmp_path / "run", "--output", tmp_path / "m.pt", status=2).err
    assert contents(tmp_path) == before


def test_an_array_with_gaps_is_served_as_it_is(tmp_path):
    features = np.random.default_rng(0).normal(50, 9, size=(60, 3)).astype("f")
    features[::7, 1] = np.nan
    np.savez(tmp_path / "a.npz", features=features, label=np.arange(60) % 2, group=np.arange(60) // 30)
    model, file = train(tmp_path / "a.npz", "ERM", tmp_path / "run", steps=3), tmp_path / "m.onnx"
    export(model, file)
    assert_serves(model, features, file, served(file, {"inputs": features}))


def test_columns_may_have_the_names_of_the_graphs_own_values(tmp_path):
    frame = (
        people().rename(columns={"signal": "logits", "job": "inputs"}).assign(linear=people(seed=1).signal)
    )
    model, file = train(frame, "ERM", tmp_path / "run", **QUICK), tmp_path / "m.onnx"
    export(model, file)
    assert_serves(model, frame, file, serve(file, frame.to_dict("records")))


@pytest.mark.parametrize("case", ["frozen", "clip", "format 1"])
def test_images(tmp_path, tiny_clip, case):
    table, file = write_pictures(tmp_path), tmp_path / "out" / "m.onnx"
    frozen = {"backbone": "resnet10t", "pretrained": False, "trainable_blocks": 1, "image_size": 32}
    settings = {"frozen": ("ASGDRO", frozen), "clip": ("DPLCLIP", {"clip_backbone": tiny_clip})}
    if case in settings:
        model = train(table, settings[case][0], tmp_path / "run", settings[case][1], steps=2)
    else:
        model = load_run(FIXTURES / "format_1" / "unfinished_run")
    export(model, file)

    def pixels(picture):
        for step in recipe_of(file)["steps"]:
            if step["name"] == "Resize":
                size = np.broadcast_to(step["size"], 2).tolist()
                picture = picture.resize(size, Image.Resampling[step["interpolation"].upper()])
            elif step["name"] == "Padded":
                method = Image.Resampling[step["interpolation"].upper()]
                picture = ImageOps.pad(picture, (step["size"],) * 2, method, tuple(step["fill"]))
            elif step["name"] == "ToTensor":
                picture = np.asarray(picture, "f") / 255
            elif step["name"] == "Normalize":
                picture = (picture - step["mean"]) / step["std"]
        return picture.transpose(2, 0, 1).astype("f")

    pictures = [Image.open(tmp_path / "img" / f"{i}.png") for i in range(3)]
    pictures += [pictures[0].resize((8, 4))] if case == "frozen" else []
    assert_serves(model, pictures, file, served(file, {"inputs": np.stack([*map(pixels, pictures)])}))


@pytest.mark.parametrize("blocks", [0, None])
def test_texts(tmp_path, wilds_data, blocks):
    frame = pandas.DataFrame(
        {"text": ["book is good", "the game is awful"] * 8, "label": [1, 0] * 8, "group": "a"}
    )
    hparams = {"backbone": wilds_data / "text_model", "trainable_blocks": blocks, "max_token_length": 9}
    model, file = train(frame, "ASGDRO", tmp_path / "run", hparams, steps=2), tmp_path / "m.onnx"
    assert len(export(model, file)) == 3
    texts = ["good", "the book is good " * 9, ""]
    encoded = Tokenizer.from_file(str(tmp_path / recipe_of(file)["tokenizer_file"])).encode_batch(texts)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    names = json.loads(file.with_suffix(".json").read_text())["inputs"]
    inputs = {name: np.array([getattr(each, fields[name]) for each in encoded]) for name in names}
    assert_serves(model, texts, file, served(file, inputs))


class Moody(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) + torch.compiler.is_compiling()


def test_an_own_module(tmp_path):
    model = train(people(), "ERM", tmp_path / "run", model=torch.nn.Linear(4, 2), **QUICK)
    export(model, tmp_path / "m.onnx")
    assert_serves(
        model, people(), tmp_path / "m.onnx", serve(tmp_path / "m.onnx", people().to_dict("records"))
    )


def test_a_model_that_exports_wrongly_or_a_missing_extra_writes_nothing(tmp_path, monkeypatch):
    model = train(people(), "ERM", tmp_path / "run", model=Moody(4, 2), **QUICK)
    with pytest.raises(ValueError, match="differ from the run's by 1"):
        export(model, tmp_path / "m.onnx")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ValueError, match=r"asgdro_plugin\[onnx\]"):
        export(model, tmp_path / "m.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_a_failed_write_gets_one_message_and_leaves_nothing(tmp_path):
    model, limits = load_run(STORED_RUN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(ValueError, match=r"Cannot write .*model\.onnx: File too large"):
            export(model, tmp_path / "model.onnx")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_an_unknown_preprocessing_is_named(asgdro, tmp_path):
    file = shutil.copytree(STORED_RUN, tmp_path / "run") / "selected.pt"
    saved = torch.load(file)
    saved["task"]["preprocessing"] = "fisheye"
    torch.save(saved, file)
    assert "'fisheye'" in asgdro("export", file, "--output", tmp_path / "model.onnx", status=2).err
