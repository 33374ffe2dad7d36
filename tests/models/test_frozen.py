"""``trainable_blocks`` on each family of backbone, against the whole network."""

import copy

import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
import transformers
from timm.models._hub import save_for_hf

from asgdro_plugin.data.grouped import Task
from asgdro_plugin.errors import UserError
from asgdro_plugin.models.networks import image_featurizer
from asgdro_plugin.models.options import IMAGENET_MEAN, IMAGENET_STD, Network
from asgdro_plugin.plugins import ASGDRO

SHAPE = (3, 32, 32)
SIZES = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 1, "intermediate_size": 8}
CONFIGS = {
    "hf_vit": transformers.ViTConfig(image_size=32, **SIZES),
    "hf_dinov2": transformers.Dinov2Config(image_size=28, **SIZES),
    "hf_resnet": transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 2]),
    "hf_bert": transformers.BertConfig(vocab_size=30, **SIZES),
    "hf_distilbert": transformers.DistilBertConfig(vocab_size=30, dim=8, hidden_dim=8, n_layers=3, n_heads=1),
}
FAMILIES = ["small_cnn", "test_resnet", "test_vit", "test_convnext", "test_efficientnet", *CONFIGS]


def build(name, folder, blocks):
    """A method, and a batch for it."""
    torch.manual_seed(0)
    settings = {"backbone": name, "pretrained": False}
    if name in CONFIGS:
        transformers.AutoModel.from_config(CONFIGS[name]).save_pretrained(folder)
        settings = {"backbone": str(folder)}
    task, inputs = Task(SHAPE, ("a", "b"), ("g", "h"), None), torch.randn(4, *SHAPE)
    if "bert" in name:
        mask = (torch.arange(5) < torch.tensor([[5], [2], [3], [4]])).long()
        inputs = {"input_ids": torch.randint(30, (4, 5)), "attention_mask": mask}
        task = Task((), ("a", "b"), ("g", "h"), None, preprocessing="text")
    return ASGDRO(**settings, trainable_blocks=blocks, lr=0.01).build(task), inputs


@pytest.mark.parametrize("name", FAMILIES)
def test_only_the_last_blocks_move_and_their_gradients_are_the_whole_networks(name, tmp_path):
    counts = []
    for blocks in (0, 1, 2):
        method, inputs = build(name, tmp_path, blocks)
        frozen = method.eval().network[0].network
        trained = dict(frozen.named_parameters())
        counts.append(len(trained))
        whole = frozen.model(inputs)
        whole, split = F.layer_norm(whole, whole.shape[1:]), frozen(frozen.frozen_part(inputs))
        torch.testing.assert_close(split, whole)
        if blocks:
            gradients = (torch.autograd.grad(y[:, 0].sum(), [*trained.values()]) for y in (split, whole))
            torch.testing.assert_close(*gradients)

        before, seen = copy.deepcopy(frozen.encode(inputs)), []
        head = method.network[1].weight.clone()
        method.network[1].register_forward_pre_hook(lambda *_: seen.append(frozen.encode(inputs)))  # noqa: B023
        method.train().update(inputs, torch.tensor([0, 1, 0, 1]), torch.tensor([0, 0, 1, 1]))
        assert len(seen) >= 2  # The second pass is the perturbed one.
        assert all(torch.equal(each, before) for each in [*seen, frozen.encode(inputs)])
        assert not torch.equal(method.network[1].weight, head)
    assert 0 == counts[0] < counts[1] < counts[2]


def test_a_head_trains_alike_and_a_plugins_hook_is_called(tmp_path):
    seen, states = [], []
    for is_watched in (False, True):
        method, inputs = build("small_cnn", tmp_path, 0)
        if is_watched:
            method.network[0].register_forward_hook(lambda *_: seen.append(1))
        method.update(inputs, torch.tensor([0, 1, 0, 1]), torch.tensor([0, 0, 1, 1]))
        states.append(method.state_dict())
    torch.testing.assert_close(*states, atol=0, rtol=0)
    assert len(seen) == 2


def test_more_blocks_than_there_are(tmp_path):
    with pytest.raises(UserError, match="is 4, but the backbone has 3 blocks"):
        build("hf_vit", tmp_path, 4)


def test_a_checkpoint_omits_the_frozen_weights_and_refuses_others(tmp_path):
    def featurizer(seed):
        torch.manual_seed(seed)
        save_for_hf(timm.create_model("test_resnet"), tmp_path, safe_serialization=True)
        return image_featurizer(SHAPE, Network(backbone=str(tmp_path), trainable_blocks=0))

    state = featurizer(0).state_dict()
    assert list(state) == ["network.identity"]
    featurizer(0).load_state_dict(state)
    with pytest.raises(UserError, match="other frozen weights"):
        featurizer(1).load_state_dict(state)


def test_a_backbone_gets_its_own_normalisation(tmp_path):
    model = transformers.ViTModel(CONFIGS["hf_vit"]).eval()
    model.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(
        '{"image_mean": [0.5, 0.4, 0.3], "image_std": [1, 2, 3]}'
    )
    pixels = torch.rand(2, *SHAPE)

    def normalised(mean, std):
        return (pixels - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None]

    featurizer = image_featurizer(SHAPE, Network(backbone=str(tmp_path), backbone_preprocessing=True)).eval()
    expected = model(normalised([0.5, 0.4, 0.3], [1, 2, 3])).last_hidden_state[:, 0]
    torch.testing.assert_close(featurizer(normalised(IMAGENET_MEAN, IMAGENET_STD)), expected)

    (tmp_path / "preprocessor_config.json").unlink()
    loaded = image_featurizer(SHAPE, Network(backbone=str(tmp_path), backbone_preprocessing=True)).eval()
    loaded.load_state_dict(featurizer.state_dict())
    torch.testing.assert_close(loaded(normalised(IMAGENET_MEAN, IMAGENET_STD)), expected)


def test_a_frozen_checkpoint_refuses_another_normalisation(tmp_path):
    transformers.ViTModel(CONFIGS["hf_vit"]).save_pretrained(tmp_path)
    settings = Network(backbone=str(tmp_path), backbone_preprocessing=True, trainable_blocks=0)
    state = image_featurizer(SHAPE, settings).state_dict()
    (tmp_path / "preprocessor_config.json").write_text('{"do_normalize": false}')
    with pytest.raises(UserError, match="another normalisation"):
        image_featurizer(SHAPE, settings).load_state_dict(state)


@pytest.mark.host
def test_domainbeds_own_resnet_can_be_frozen(host, monkeypatch):
    monkeypatch.setattr(torchvision.models, "resnet50", lambda **_: torchvision.models.get_model("resnet50"))
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: torchvision.models.get_model("resnet50"))
    hparams = host.hparams_registry.default_hparams("ERM", "PACS") | {"trainable_blocks": 1, "image_size": 64}
    featurizer = host.networks.Featurizer((3, 224, 224), hparams)
    assert sum(weight.ndim == 4 for weight in featurizer.parameters()) == 3
    assert featurizer(torch.randn(2, 3, 224, 224)).shape == (2, 2048)


@pytest.mark.parametrize("size", [1, 8, 30, 64])
def test_the_default_encoders_family_takes_any_image_size(tmp_path, size):
    transformers.Dinov2Model(CONFIGS["hf_dinov2"]).save_pretrained(tmp_path)
    settings = Network(
        backbone=str(tmp_path), backbone_preprocessing=True, trainable_blocks=0, image_size=size
    )
    assert image_featurizer(SHAPE, settings)(torch.ones(2, *SHAPE)).shape == (2, 8)
