"""Tiny encoders of each family, saved as their libraries save them."""

import json

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from asgdro_plugin.algorithms.erm import ERM
from asgdro_plugin.data.grouped import Task
from asgdro_plugin.data.inputs.texts import Texts

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
PATCHES = {**SIZES, "image_size": 32, "patch_size": 8}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "query", ":", *"abcdefgh", "good", "bad"]
TEXTS = ["a b", "c d e f g h a", ""]


def write_tokenizer(folder, words=WORDS, **options):
    backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    special = {
        "pad_token": "[PAD]",
        "unk_token": "[UNK]",
        "model_input_names": ["input_ids", "attention_mask"],
    }
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special | options).save_pretrained(
        folder
    )


def write_model(folder, config, kind=transformers.AutoModel):
    torch.manual_seed(0)
    model = kind.from_config(config).eval()
    model.save_pretrained(folder)
    return model


def write_bert(folder, **tokenizer):
    write_tokenizer(folder, **tokenizer)
    return write_model(folder, transformers.BertConfig(vocab_size=len(WORDS), initializer_range=0.1, **SIZES))


def edit_json(file, **changes):
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else {}) | changes))


def text_network(backbone, texts=TEXTS, **hparams):
    """The network that a run builds, and its inputs for the texts."""
    hparams = {"backbone": str(backbone), "trainable_blocks": 0, "feature_cache": False, **hparams}
    sources = Texts.of(hparams).sources(texts)
    task = Task((), ("x", "y"), ("g",), None, preprocessing=sources.preprocessing, encoding=sources.encoding)
    return ERM.of(hparams).build(task).eval().network, sources.plain.load(np.arange(len(texts)))


def text_features(backbone, texts=TEXTS, **hparams):
    network, tokens = text_network(backbone, texts, **hparams)
    return network[0].network.model(tokens)
