import copy
import shutil

import open_clip
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import save_file

from asgdro_plugin import ASGDRO
from asgdro_plugin.algorithms.base.registration import ALGORITHMS
from asgdro_plugin.data.grouped import Task
from asgdro_plugin.errors import UserError
from asgdro_plugin.models.clip.frozen import FrozenClip
from asgdro_plugin.models.clip.packed_text import PackedPrompts
from asgdro_plugin.models.options import ClipModel
from tests.algorithms.clip.reference import plain_logits, plain_text
from tests.algorithms.clip.tiny import RESNET, TEXT, VIT, write_clip
from tests.support import FIXTURES, python

NAMES = ("dog", "Alarm_Clock", "a very long-winded giraffe")
TEXTS = ["dog.", "alarm clock.", "a very long-winded giraffe."]


def build(backbone, algorithm="DPLCLIP", names=NAMES, **hparams):
    torch.manual_seed(0)
    task = Task((3, 16, 16), tuple(names), ("a", "b", "c"), None, groups_are_domains=True)
    settings = {"mlp_width": 16, "mlp_dropout": 0, "optimizer": "sgd", "lr": 0.1, "num_domain_tokens": 4}
    return ALGORITHMS.find(algorithm).of({"clip_backbone": str(backbone), **settings, **hparams}).build(task)


def batch(size=16, per_domain=4, classes=3):
    generator = torch.Generator().manual_seed(1)
    groups = torch.arange(3).repeat_interleave(per_domain)
    images = torch.randn(len(groups), 3, size, size, generator=generator) + groups[:, None, None, None]
    return images, torch.randint(classes, groups.shape, generator=generator), groups


def gradients(method):
    """A list that the next step fills."""
    seen = []
    method.optimizer.register_step_pre_hook(
        lambda *_: seen.extend(p.grad for p in method.network.parameters())
    )
    return seen


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize(
    "tower", [{"vision": VIT}, {"vision": RESNET}, {"custom_text": True, "quick_gelu": True}]
)
def test_logits_and_gradients_equal_the_plain_ones(tmp_path, tower, joint, device):
    method = build(write_clip(tmp_path, **tower), joint_logits=joint, lr=0).to(device)
    images, labels, groups = batch(tower.get("vision", VIT)["image_size"])
    images, labels = images.to(device), labels.to(device)
    loss = F.cross_entropy(plain_logits(method, TEXTS, images.split(4), joint), labels)
    expected = torch.autograd.grad(loss, list(method.network.parameters()))
    followed = gradients(method)
    assert method.update(images, labels, groups).loss.item() == pytest.approx(loss.item(), abs=1e-4)
    for ours, theirs in zip(followed, expected, strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-4 * min(1, theirs.abs().max().item()), rtol=0)
    torch.testing.assert_close(
        method.eval()(images), plain_logits(method, TEXTS, [images]), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    "options", [{}, {"micro_batch": 3}, {"perturbation": "per_group"}, {"sentence_prompt": True}]
)
def test_dplclip_asgdro_is_the_one_step_on_the_plain_model(tiny_clip, options):
    ours = build(tiny_clip, "DPLCLIP_ASGDRO", rho=0.5, groupdro_eta=0.3, **options)
    plain, (images, labels, groups) = copy.deepcopy(ours), batch()
    texts = [f"a photo of a {text}" for text in TEXTS] if "sentence_prompt" in options else TEXTS
    perturbation = options.get("perturbation", "shared")
    robust = ASGDRO(plain.network, plain.optimizer, 3, rho=0.5, eta=0.3, perturbation=perturbation)
    for _ in range(2):
        ours.update(images, labels, groups)
        robust.step(
            lambda x, y: F.cross_entropy(plain_logits(plain, texts, x.split(4)), y, reduction="none"),
            images,
            labels,
            groups=groups,
        )
    torch.testing.assert_close(list(ours.parameters()), list(plain.parameters()), atol=1e-4, rtol=0)
    torch.testing.assert_close(ours.current_group_weights, robust.group_weights, atol=1e-4, rtol=0)


def test_zero_shot_gives_open_clips_logits(tiny_clip):
    method, (images, labels, groups) = build(tiny_clip, "CLIP"), batch()
    ids = method.clip.tokenizer([f"a photo of a {text[:-1]}" for text in TEXTS])
    method.update(images, labels, groups)
    torch.testing.assert_close(
        method(images), method.clip.model.get_logits(images, ids)[0], atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("count", [1, 7, 77])
def test_true_token_embeddings_give_open_clips_encoding(tiny_clip, count):
    clip = FrozenClip(ClipModel(clip_backbone=tiny_clip))
    texts = [f"{'big ' * (i % 5)}number {i}." for i in range(count)]
    prefixes = ["a photo of", "one small sketch"]
    tokens = clip.text_tower.token_embedding(clip.tokenizer(prefixes)[:, 1:4])
    expected = torch.stack(
        [clip.model.encode_text(clip.tokenizer([f"{p} {t}" for t in texts])) for p in prefixes]
    )
    packed = PackedPrompts(clip.tokenizer, texts, 3, 77)(clip.text_tower, tokens)
    torch.testing.assert_close(packed, expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(plain_text(clip.model, clip.tokenizer, texts, tokens[0]), expected[0])


@pytest.fixture
def small_vit_b_16(monkeypatch, tmp_path):
    """open_clip's real entry for ViT-B-16 and its openai tag, with a tiny model behind them."""
    weights = tmp_path / "weights.safetensors"
    shutil.move(f"{write_clip(tmp_path / 'made')}/open_clip_model.safetensors", weights)
    config = {**open_clip.get_model_config("ViT-B-16"), "embed_dim": 48, "vision_cfg": VIT, "text_cfg": TEXT}
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "ViT-B-16", config)
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED["ViT-B-16"]["openai"], "file", str(weights))
    return weights


def activation_at_minus_one(method):
    return round(method.clip.text_tower.transformer.resblocks[0].mlp.gelu(torch.tensor(-1.0)).item(), 4)


def test_openai_weights_have_quick_gelu_by_name_and_from_a_file(small_vit_b_16, tmp_path):
    named, images = build("ViT-B/16"), batch()[0]
    save_file(named.clip.model.state_dict(), tmp_path / "saved.safetensors")
    backbone = f"ViT-B-16:{tmp_path / 'saved.safetensors'}"
    with pytest.raises(UserError, match="which activation"):
        build(backbone)
    assert build(backbone.replace(":", ":openai:", 1)).clip.known_as == named.clip.known_as
    reloaded, other = (build(backbone, clip_quick_gelu=choice) for choice in (True, False))
    reloaded.load_state_dict(named.state_dict())
    assert list(map(activation_at_minus_one, [named, reloaded, other])) == [-0.1542, -0.1542, -0.1587]
    assert torch.equal(named(images), reloaded(images))
    with pytest.raises(UserError, match="activation or preprocessing"):
        other.load_state_dict(named.state_dict())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_precision_backbone_leaves_the_mlp_in_float32(tiny_clip, dtype):
    method = build(tiny_clip, "DPLCLIP_ASGDRO", optimizer="adam", lr=1e-3).to(dtype)
    assert not method.update(*batch()).skipped
    for i, parameter in enumerate(method.parameters()):
        parameter.grad = torch.full_like(parameter, 1e-4 * (i % 2))
    method.optimizer.step()
    assert method.clip.text_tower.token_embedding.weight.dtype == dtype
    assert all(p.dtype == torch.float32 and p.isfinite().all() for p in method.parameters())


def test_names_become_words_and_one_too_long_is_refused(tiny_clip):
    method = build(tiny_clip, names=["Alarm_Clock", "dog " * 58], num_domain_tokens=16)
    assert method.prompts.packs[0].ids[:3].tolist() == method.clip.tokenizer.encode("alarm clock.")
    assert method.prompts.packs[0].positions.max() == 76
    with pytest.raises(UserError, match=r"class 'cat cat .*78 tokens"):
        build(tiny_clip, names=["dog", "cat " * 59], num_domain_tokens=16)


def test_text_work_ignores_the_batch_size_and_can_be_recomputed(tiny_clip):
    def step(per_domain, **hparams):
        method, shapes = build(tiny_clip, names=[f"thing {i}" for i in range(345)], lr=0, **hparams), []
        method.clip.text_tower.ln_final.register_forward_hook(
            lambda _, i, o: shapes.append(o.shape[:2].numel())
        )
        followed, result = gradients(method), method.update(*batch(per_domain=per_domain, classes=345))
        return sum(shapes), [result.loss, *followed]

    (small, _), (large, kept) = step(2, text_checkpointing=False), step(32, text_checkpointing=False)
    assert small == large == 1035
    torch.testing.assert_close(step(32, text_checkpointing=True)[1], kept)


def test_a_white_picture_is_normalised_once_with_clips_constants(small_vit_b_16):
    method, seen = build("ViT-B-16"), []
    method.clip.model.visual.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0, 0]))
    method([Image.new("RGB", (40, 30), "white")])
    method(method.clip.preprocess_tensors(torch.ones(1, 1, 28, 28)))
    torch.testing.assert_close(torch.stack(seen), torch.full((2, 16, 16), 1.9303), atol=1e-4, rtol=0)


def test_train_mean_ignores_the_test_batch_and_follows_training(tiny_clip):
    fixed, adaptive = (build(tiny_clip, domain_tokens=choice) for choice in ("train_mean", "batch"))
    images, labels, groups = batch()
    for _ in range(2):
        for method in (fixed, adaptive):
            method.train().update(images, labels, groups)
            method.eval()
        torch.testing.assert_close(fixed(images[:2]), adaptive(images)[:2], atol=1e-4, rtol=0)
    assert not torch.allclose(adaptive(images[:2]), adaptive(images)[:2], atol=1e-3)
    loaded = build(tiny_clip, domain_tokens="train_mean").eval()
    loaded.load_state_dict(adaptive.state_dict())
    torch.testing.assert_close(loaded(images[:2]), fixed(images[:2]))


def test_checkpoints_hold_the_identity_of_clip_and_not_clip(tiny_clip, tmp_path):
    trained = build(tiny_clip, "DPLCLIP_ASGDRO")
    trained.update(*batch())
    state = trained.state_dict()
    assert [key for key in state if not key.startswith("network.")] == [
        "clip.identity",
        "group_weights.log_weights",
    ]
    build(shutil.copytree(tiny_clip, tmp_path / "moved"), "DPLCLIP_ASGDRO").load_state_dict(state)
    other = build(write_clip(tmp_path / "other", seed=1), "DPLCLIP_ASGDRO")
    before = copy.deepcopy(other.state_dict())
    with pytest.raises(UserError, match="other CLIP weights"):
        other.load_state_dict(state)
    torch.testing.assert_close(other.state_dict(), before, atol=0, rtol=0)


def test_a_checkpoint_of_format_1_loads(tmp_path):
    folder = write_clip(tmp_path)
    weights = FrozenClip(ClipModel(clip_backbone=folder)).model.state_dict()
    # Weights that depend on no random generator, so that their identity is the same everywhere.
    ramps = {key: (torch.arange(value.numel()) % 16 / 16).view(value.shape) for key, value in weights.items()}
    save_file(ramps, tmp_path / "open_clip_model.safetensors")
    saved = torch.load(FIXTURES / "format_1" / "dplclip_state.pt", weights_only=True)
    method = build(folder, "DPLCLIP_ASGDRO")
    method.load_state_dict(saved, strict=True)
    torch.testing.assert_close(method.state_dict(), saved, atol=0, rtol=0)


def test_random_weights_only_when_asked_and_always_the_same(tmp_path):
    folder = write_clip(tmp_path)
    (tmp_path / "open_clip_model.safetensors").unlink()
    with pytest.raises(UserError, match="one file of weights, but has none"):
        build(folder)
    first, second = (FrozenClip(ClipModel(clip_backbone=folder, pretrained=False)) for _ in range(2))
    assert first.known_as == second.known_as


def test_default_weights_that_cannot_be_downloaded(tmp_path):
    command = [
        "train",
        "--dataset",
        "DebugDigits",
        "--algorithm",
        "DPLCLIP",
        "--output_dir",
        tmp_path / "run",
    ]
    finished = python("-m", "asgdro_plugin", *command, check=False, HF_HUB_OFFLINE=1, HF_HUB_CACHE=tmp_path)
    (message,) = finished.stderr.splitlines()
    assert (finished.returncode, "local path" in message, (tmp_path / "run").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("backbone", "message"),
    [
        ("ViT-B-16-SigLIP:webli", "ViT-B-16-SigLIP:webli does not have CLIP's causal"),
        ("roberta-ViT-B-32", "causal"),
        ("coca_ViT-B-32", "causal"),
        ("ViT-B-61", "Did you mean 'ViT-B-16'"),
        ("ViT-B-16:opnai", "Did you mean 'openai'"),
        ("ViT-H-14", "Add a tag"),
        ("ViT-B-16:/no/such.pt", "nothing is there"),
    ],
)
def test_bad_backbones(backbone, message):
    with pytest.raises(UserError, match=message):
        build(backbone)


@pytest.mark.parametrize(
    ("names", "message"),
    [(["a", "b"], "2 names, but the data set has 3"), (["a_b", "A b", "c"], "Two classes")],
)
def test_bad_class_names(tiny_clip, names, message):
    with pytest.raises(UserError, match=message):
        build(tiny_clip, class_names=names)


def test_several_files_of_weights_are_not_guessed_among(tiny_clip, tmp_path):
    folder = shutil.copytree(tiny_clip, tmp_path / "epochs")
    shutil.copy(
        (folder / "open_clip_model.safetensors").rename(folder / "1.safetensors"), folder / "9.safetensors"
    )
    with pytest.raises(UserError, match=r"has 1\.safetensors, 9\.safetensors"):
        build(folder)
    assert build(folder / "9.safetensors").clip.known_as == build(tiny_clip).clip.known_as


@pytest.mark.parametrize("change", [{"preprocess": {"mean": [0.5] * 3}}, {"text_cfg": {**TEXT, "heads": 4}}])
def test_the_same_weights_used_differently_are_another_clip(tiny_clip, tmp_path, change):
    with pytest.raises(UserError, match="other CLIP weights"):
        build(write_clip(tmp_path, **change)).load_state_dict(build(tiny_clip).state_dict())


def test_what_predict_takes(tiny_clip):
    method, picture = build(tiny_clip, "CLIP"), Image.new("RGB", (20, 20), "red")
    assert torch.equal(method(picture), method(method.clip.preprocess(picture)))
    for wrong in (["a.png"], torch.zeros(2, 5), torch.zeros(1, 3, 16, 16, dtype=torch.uint8)):
        with pytest.raises(UserError, match="CLIP cannot take"):
            method(wrong)
    with pytest.raises(UserError, match="mislabel"):
        build(tiny_clip, class_names=list(reversed(NAMES)))


def test_an_initial_prompt_gives_plain_clips_logits_for_that_sentence(tiny_clip):
    method, images = build(tiny_clip, initial_prompt="a photo of a").eval(), batch()[0]
    clip = method.clip
    texts = clip.model.encode_text(clip.tokenizer([f"a photo of a {text}" for text in TEXTS]), normalize=True)
    expected = clip.logit_scale * clip.model.encode_image(images, normalize=True) @ texts.T
    torch.testing.assert_close(method(images), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("tokens", ["batch", "train_mean"])
def test_the_zero_shot_share_mixes_logits_and_leaves_training_alone(tiny_clip, tokens):
    plain, mixed = (build(tiny_clip, domain_tokens=tokens, zero_shot_share=share) for share in (0, 0.25))
    assert plain.update(*batch()).loss == mixed.update(*batch()).loss
    own, zero_shot, found = (each.eval()(batch()[0]) for each in (plain, build(tiny_clip, "CLIP"), mixed))
    torch.testing.assert_close(found, 0.75 * own + 0.25 * zero_shot)


def test_the_anchor_adds_the_classes_squared_distance(tiny_clip):
    plain, held = (build(tiny_clip, initial_prompt="some", prompt_anchor=weight) for weight in (0, 3))
    clip = plain.clip
    sentences = ([f"some {text}" for text in TEXTS], [f"a photo of a {text[:-1]}" for text in TEXTS])
    own, zero_shot = (clip.model.encode_text(clip.tokenizer(each), normalize=True) for each in sentences)
    added = held.update(*batch()).loss - plain.update(*batch()).loss
    torch.testing.assert_close(added, 3 * (own - zero_shot).square().sum(1).mean(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("tokens", ["batch", "train_mean"])
def test_predictions_come_from_the_averaged_mlp(tiny_clip, tokens):
    plain, averaged, loaded = (
        build(tiny_clip, domain_tokens=tokens, weight_average=on) for on in (False, True, True)
    )
    history, images = [], batch()[0]
    for _ in range(3):
        assert plain.update(*batch()).loss == averaged.update(*batch()).loss
        history.append(torch.nn.utils.parameters_to_vector(plain.network.parameters()).detach())
    torch.nn.utils.vector_to_parameters(torch.stack(history).mean(0), plain.network.parameters())
    loaded.load_state_dict(averaged.state_dict())
    for model in (averaged.eval(), loaded.eval().as_evaluated()):
        torch.testing.assert_close(model(images), plain.eval()(images), atol=1e-4, rtol=0)
