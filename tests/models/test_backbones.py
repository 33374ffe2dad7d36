import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file
from timm.models._hub import save_for_hf

from asgdro_plugin.errors import UserError
from asgdro_plugin.models.networks import image_featurizer
from asgdro_plugin.models.options import Network
from tests.support import python


def features(shape=(3, 32, 32), **hparams):
    featurizer = image_featurizer(shape, Network(**hparams)).eval()
    output = featurizer(torch.ones(2, *shape))
    assert output.shape == (2, featurizer.n_outputs)
    return output


@pytest.mark.parametrize("shape", [(3, 8, 8), (2, 28, 28), (1, 2, 2), (3, 100, 37)])
def test_small_cnn_takes_any_size(shape):
    assert features(shape, backbone="small_cnn").shape == (2, 64)


def test_a_transformer_is_built_for_the_image_size():
    assert features(backbone="test_vit", pretrained=False, image_size=48).isfinite().all()


def test_local_timm_weights(tmp_path):
    model = timm.create_model("test_resnet").eval()
    save_for_hf(model, tmp_path / "folder", safe_serialization=True)
    save_file(model.state_dict(), tmp_path / "test_resnet.safetensors")
    model.reset_classifier(0)
    for path in ["folder", "folder/model.safetensors", "test_resnet.safetensors"]:
        torch.testing.assert_close(features(backbone=str(tmp_path / path)), model(torch.ones(2, 3, 32, 32)))


def test_local_transformers_weights(tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    model = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=32, **sizes)).eval()
    model.save_pretrained(tmp_path)
    expected = model.vit(torch.ones(2, 3, 32, 32)).last_hidden_state[:, 0]
    torch.testing.assert_close(features(backbone=str(tmp_path)), expected)
    assert not torch.allclose(features(backbone=str(tmp_path), pretrained=False), expected)


@pytest.mark.download
def test_the_spellings_of_a_hub_name_load_the_same_weights():
    first, *others = (
        features(backbone=f"{prefix}resnet18.a1_in1k") for prefix in ("", "timm/", "hf-hub:timm/")
    )
    assert [torch.equal(first, other) for other in others] == [True, True]


@pytest.mark.parametrize(
    ("hparams", "message"),
    [
        ({"backbone": "smallcnn"}, "Did you mean 'small_cnn'"),
        ({"backbone": "resnet18.a1_in1"}, "Did you mean 'resnet18.a1_in1k'"),
        ({"backbone": "./missing.pth"}, "nothing is there"),
        ({"backbone": "someone/something", "pretrained": False}, "nothing is downloaded"),
        ({"resnet18": True}, "no effect while resnet50_augmix"),
    ],
)
def test_bad_backbones(hparams, message):
    with pytest.raises(UserError, match=message):
        features(**hparams)


def test_a_backbone_that_cannot_be_downloaded(tmp_path):
    command = ["train", "--dataset", "DebugDigits", "--hparams", '{"backbone": "resnet18.a1_in1k"}']
    offline = {"HF_HUB_OFFLINE": 1, "HF_HUB_CACHE": tmp_path / "cache"}
    finished = python(
        "-m", "asgdro_plugin", *command, "--output_dir", tmp_path / "run", check=False, **offline
    )
    (message,) = finished.stderr.splitlines()
    assert (finished.returncode, "local path" in message, (tmp_path / "run").exists()) == (2, True, False)
