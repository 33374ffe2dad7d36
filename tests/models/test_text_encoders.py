"""Each family of text encoders, long texts, and texts that a tokenizer cannot read."""

import json
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers import models as parts
from tokenizers import Tokenizer

from asgdro_plugin import export, train
from asgdro_plugin.errors import UserError
from asgdro_plugin.features import batching
from tests.models.support import (
    PATCHES,
    SIZES,
    TEXTS,
    WORDS,
    edit_json,
    text_features,
    text_network,
    write_bert,
    write_model,
    write_tokenizer,
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def reviews(lead=0, other="a"):
    """The last word tells the class."""
    random = np.random.default_rng(0)
    openings = [" ".join(random.choice([*"bcd"], 4)) + f" {other}" * lead for _ in range(80)]
    labels = ["good", "bad"] * 40
    return pd.DataFrame(
        {"text": np.char.add(openings, [f" {y}" for y in labels]), "label": labels, "group": "g"}
    )


@pytest.mark.parametrize("mode", ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"])
def test_a_model_of_sentence_transformers(tmp_path, mode):
    write_bert(tmp_path / "bert")
    modules = [
        parts.Transformer(str(tmp_path / "bert")),
        parts.Pooling(16, mode),
        parts.Dense(16, 5),
        parts.Normalize(),
    ]
    model = SentenceTransformer(
        modules=modules, prompts={"q": "query: "}, default_prompt_name="q", device="cpu"
    )
    model.save(str(tmp_path / "model"), create_model_card=False)
    torch.testing.assert_close(
        text_features(tmp_path / "model", TEXTS[:2]), torch.tensor(model.encode(TEXTS[:2]))
    )


def test_the_files_of_its_earlier_releases(tmp_path):
    model = write_bert(tmp_path)
    modules = [
        {"path": path, "type": f"sentence_transformers.models.{kind}"}
        for path, kind in [("", "Transformer"), ("1_Pooling", "Pooling")]
    ]
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    edit_json(
        tmp_path / "1_Pooling" / "config.json", pooling_mode_cls_token=True, pooling_mode_mean_tokens=False
    )
    edit_json(tmp_path / "sentence_bert_config.json", do_lower_case=True)
    hidden = model(torch.tensor([[2, 6, 7, 3]])).last_hidden_state
    torch.testing.assert_close(text_features(tmp_path, ["A B"]), hidden[:, 0])
    torch.testing.assert_close(text_features(tmp_path, ["a b"], native_encoder=False), hidden.mean(1))
    (tmp_path / "modules.json").write_text(json.dumps([*modules, {"path": "2", "type": "mine.Layer"}]))
    with pytest.raises(UserError, match=r"with mine\.Layer, which we do not have"):
        text_features(tmp_path)


def test_e5_gets_its_prompt(tmp_path):
    write_bert(tmp_path / "plain")
    shutil.copytree(tmp_path / "plain", tmp_path / "e5-small-v2")
    expected = text_features(tmp_path / "plain", ["query: a b"])
    torch.testing.assert_close(text_features(tmp_path / "e5-small-v2", ["a b"]), expected)
    shutil.copytree(tmp_path / "plain", inside := tmp_path / "e5-small-v2" / "rival")
    torch.testing.assert_close(text_features(inside, ["query: a b"]), expected)


TEXT = {
    **SIZES,
    "vocab_size": len(WORDS),
    "max_position_embeddings": 12,
    "eos_token_id": 3,
    "bos_token_id": 2,
}
CONFIGS = {
    "BERT": lambda: transformers.BertConfig(**TEXT),
    "T5": lambda: transformers.T5Config(
        vocab_size=len(WORDS),
        d_model=16,
        d_kv=8,
        d_ff=16,
        num_layers=1,
        num_heads=2,
        eos_token_id=3,
        decoder_start_token_id=0,
    ),
    "Qwen2": lambda: transformers.Qwen2Config(**TEXT, num_key_value_heads=2),
    "GPT-2": lambda: transformers.GPT2Config(vocab_size=len(WORDS), n_embd=16, n_layer=1, n_head=2),
    "CLIP": lambda: transformers.CLIPConfig(text_config=TEXT, vision_config=PATCHES),
    "SigLIP": lambda: transformers.SiglipConfig(
        text_config=TEXT | {"pad_token_id": 0}, vision_config=PATCHES
    ),
}


@pytest.mark.parametrize("blocks", [0, None])
@pytest.mark.parametrize("family", CONFIGS)
def test_an_answer_is_the_same_beside_a_longer_text(tmp_path, family, blocks):
    write_tokenizer(
        tmp_path / "tokens", padding_side="left", pad_token=None if family == "GPT-2" else "[PAD]"
    )
    write_model(tmp_path / "model", CONFIGS[family]())
    hparams = {"tokenizer_name": str(tmp_path / "tokens"), "trainable_blocks": blocks}
    network, both = text_network(tmp_path / "model", TEXTS[:2], **hparams)
    alone = {name: part[:1, :4] for name, part in both.items()}
    assert alone["input_ids"].tolist() == [[2, 6, 7, 3]]
    torch.testing.assert_close(network(both)[:1], network(alone))


@pytest.mark.parametrize("family", ["T5", "CLIP", "SigLIP"])
def test_the_half_that_reads_texts_is_used(tmp_path, family):
    write_tokenizer(tmp_path / "tokens")
    model = write_model(tmp_path / "model", CONFIGS[family]())
    ids = torch.tensor([[2, 6, 7, 3] + [0] * 8 * (family == "SigLIP")])
    output = model.encoder(ids).last_hidden_state.mean(1) if family == "T5" else model.get_text_features(ids)
    found = text_features(tmp_path / "model", ["a b"], tokenizer_name=str(tmp_path / "tokens"))
    torch.testing.assert_close(found, getattr(output, "pooler_output", output))


def test_a_text_that_spells_out_the_end_token(tmp_path):
    write_tokenizer(tmp_path / "tokens")
    write_model(tmp_path / "model", CONFIGS["T5"]())
    hparams = {"tokenizer_name": str(tmp_path / "tokens"), "trainable_blocks": None}
    network, both = text_network(tmp_path / "model", ["a [SEP] b", "c"], **hparams)
    torch.testing.assert_close(network(both)[:1], network({name: part[:1] for name, part in both.items()}))


def test_cached_features_do_not_depend_on_a_first_text_of_one_token(tmp_path, monkeypatch):
    write_tokenizer(tmp_path / "tokens")
    edit_json(tmp_path / "tokens" / "tokenizer.json", post_processor=None)
    write_model(tmp_path / "model", CONFIGS["Qwen2"]())
    monkeypatch.setattr(batching, "TOKENS_FOR_A_CORE", 10)
    table = reviews().assign(text=lambda rows: rows.text.mask(rows.index == 0, "good"))
    hparams = {
        "backbone": str(tmp_path / "model"),
        "tokenizer_name": str(tmp_path / "tokens"),
        "trainable_blocks": 0,
    }
    model = train(table, "ERM", tmp_path / "run", hparams, steps=3, quiet=True)
    saved = torch.load(tmp_path / "run" / "selected.pt")
    found = list(model.probabilities(table.text[saved["answers"]["test"]["rows"].tolist()]))
    np.testing.assert_allclose(found, saved["probabilities"]["test"], atol=1e-5)
    np.testing.assert_allclose(
        next(model.probabilities([""])), next(model.probabilities(["", "a b"])), atol=1e-6
    )


def test_a_model_that_reads_its_padding_is_refused(tmp_path):
    write_tokenizer(tmp_path / "tokens")
    write_model(
        tmp_path / "model",
        transformers.FNetConfig(vocab_size=len(WORDS), hidden_size=16, num_hidden_layers=1),
    )
    with pytest.raises(UserError, match="change with the batch"):
        text_features(tmp_path / "model", tokenizer_name=str(tmp_path / "tokens"))


@pytest.mark.parametrize("blocks", [0, 1, None])
def test_weights_under_other_names_are_refused(tmp_path, blocks):
    write_bert(tmp_path)
    file = tmp_path / "model.safetensors"
    renamed = {f"_orig_mod.{name}": each.clone() for name, each in load_file(file).items()}
    file.unlink()
    save_file(renamed, file, {"format": "pt"})
    with pytest.raises(UserError, match=r"lacks 37 weights.*embeddings"):
        text_network(tmp_path, trainable_blocks=blocks)


@pytest.mark.parametrize(
    ("title", "changes"),
    [("config.json", {}), ("config.json", {"model_type": "mine"}), ("tokenizer_config.json", {})],
)
def test_a_repositorys_code_is_never_run(tmp_path, title, changes):
    write_bert(tmp_path)
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_json(tmp_path / title, auto_map={"AutoConfig": "mine.Config", "AutoModel": "mine.Model"}, **changes)
    with pytest.raises(UserError, match="needs code of its own"):
        text_network(tmp_path, native_encoder="model_type" not in changes)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("folder", ["plain", "e5-small"])
def test_a_long_text_is_the_mean_of_its_parts(tmp_path, folder):
    write_bert(tmp_path / folder)
    room, random = 6 if folder == "plain" else 4, np.random.default_rng(0)
    texts = [list(random.choice([*"abcdefgh"], size)) for size in (0, 1, room, room + 1, 2 * room, 31)]
    found = text_features(tmp_path / folder, list(map(" ".join, texts)), max_token_length=8)
    for words, features in zip(texts, found, strict=True):
        pieces = [words[start : start + room] for start in range(0, len(words) or 1, room)]
        apart = text_features(tmp_path / folder, list(map(" ".join, pieces)), whole_texts=False)
        weights = torch.tensor([len(piece) or 1.0 for piece in pieces]).float()
        torch.testing.assert_close(features, weights @ apart / weights.sum())


def test_evidence_late_in_a_text_counts_in_the_run_and_its_export(tmp_path):
    write_bert(tmp_path / "e5-small")
    table, hparams = reviews(lead=7), {"backbone": str(tmp_path / "e5-small"), "max_token_length": 10}
    model = train(
        table, "ERM", tmp_path / "run", hparams | {"trainable_blocks": 0, "lr": 0.1}, steps=200, quiet=True
    )
    assert model.predict(table.text).tolist() == table.label.tolist()

    export(model, tmp_path / "m.onnx")
    tokenizer = Tokenizer.from_file(str(tmp_path / "m.tokenizer.json"))
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    for texts in (["good"], ["a", table.text[0], "b c d " * 9]):
        encoded = tokenizer.encode_batch(texts)
        inputs = {
            "input_ids": [e.ids for e in encoded],
            "attention_mask": [e.attention_mask for e in encoded],
        }
        np.testing.assert_allclose(session.run(None, inputs)[1], list(model.probabilities(texts)), atol=1e-4)


def test_a_trained_encoder_says_what_it_cuts(asgdro, tmp_path):
    write_bert(tmp_path)
    pd.concat([reviews(), reviews(lead=9)]).to_csv(tmp_path / "t.csv", index=False)
    hparams = json.dumps({"backbone": str(tmp_path), "max_token_length": 8})
    said = asgdro(
        "train",
        "--dataset",
        tmp_path / "t.csv",
        "--hparams",
        hparams,
        "--steps",
        1,
        "--output_dir",
        tmp_path / "run",
    )
    assert "50.0% of the texts are cut at 8 tokens, which loses 34.8% of all tokens" in said.err


def test_a_group_in_an_unknown_script_and_an_endless_text_are_refused(tmp_path):
    write_bert(tmp_path / "bert")
    table = pd.concat([reviews()] * 2 + [reviews(lead=3, other="ดี").assign(group="Thai")[:20]])
    hparams = {"backbone": str(tmp_path / "bert"), "trainable_blocks": 0}
    for _ in range(2):  # The second finds the figures in the cache.
        with pytest.raises(UserError, match=r"does not know 38% of the tokens of the group .*Thai"):
            train(table, "ERM", tmp_path / "run", hparams, steps=1, quiet=True)
    assert train(table, "ERM", tmp_path / "run", hparams | {"max_unknown_share": 0.5}, steps=1, quiet=True)
    with pytest.raises(UserError, match="raise max_characters"):
        train(reviews(), "ERM", tmp_path / "other", hparams | {"max_characters": 5}, quiet=True)
