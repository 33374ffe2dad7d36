"""For an exported model: how to make its inputs without this package, and some made-up ones."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from asgdro_plugin.data.grouped import Inputs
from asgdro_plugin.data.inputs.images import ARRAYS, Images
from asgdro_plugin.data.inputs.texts import Texts
from asgdro_plugin.data.inputs.vectors import Vectors
from asgdro_plugin.runs.trained_model import TrainedModel

WORDS = "the model is good but this one was not at all what we had in mind".split()  # noqa: SIM905
TOKENIZER = ".tokenizer.json"


def made_up_batch(model: TrainedModel, size: int) -> Inputs:
    """Batches of two sizes have other contents, and texts of other lengths."""
    kind, task, random = model.input_kind, model.method.task, np.random.default_rng(size)
    if isinstance(kind, Texts):
        texts = [" ".join(random.choice(WORDS, size + 2 * row + 1)) for row in range(size)]
        if not kind.tokenizer.cuts and size > 1:  # One takes several windows.
            texts[0] = " ".join(random.choice(WORDS, size * kind.tokenizer.frame.length))
        return kind.sources(texts).plain.load(np.arange(size))
    if _takes_pictures(model):
        return model.preprocess(
            [Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)) for _ in range(size)]
        )
    dtype = getattr(torch, (task.encoding or {}).get("dtype", "float32"))
    values = torch.from_numpy(random.normal(size=(size, *task.input_shape)))
    return (values if dtype.is_floating_point else values > 0).to(dtype)


def _takes_pictures(model: TrainedModel) -> bool:
    task = model.method.task
    return isinstance(model.input_kind, Images) and task.preprocessing != ARRAYS and task.input_shape[0] == 3


def takes_raw_values(model: TrainedModel) -> bool:
    return isinstance(model.input_kind, Vectors) and model.method.task.encoding is not None


def preprocessing_of(model: TrainedModel, stem: str) -> tuple[dict[str, Any], dict[str, str]]:
    """Its description, and the content of any further file, by name."""
    kind, task = model.input_kind, model.method.task
    if isinstance(kind, Texts):
        return _of_texts(kind, stem)
    if _takes_pictures(model):
        source: Any = model.method.reading(kind.for_prediction([Image.new("RGB", (1, 1))], task))
        opening = (
            "Turn the picture upright by its EXIF, put any transparent part on white, and convert it to RGB."
        )
        if levels := source.decoder.levels:
            opening += " In one of more than 8 bits, map {:g} to 0 and {:g} to 255.".format(*levels)
        return {
            "kind": "images",
            "first": opening,
            "steps": list(map(_step, source.transform.transforms)),
        }, {}
    if takes_raw_values(model):
        first = (
            "Pass raw values. A number's gap is NaN. A date is in seconds since 1970, in UTC. A category is "
            'its text, without spaces around it, and its gap is "".'
        )
        return {"kind": "table", "first": first}, {}
    return {"kind": "tensors", "first": "Make each input as it was made for training."}, {}


def _step(transform: Any) -> dict[str, Any]:
    """Under torchvision's names. They resize a PIL picture as Pillow does."""
    name = getattr(transform, "__name__", type(transform).__name__).strip("_").removeprefix("Maybe")
    values = {
        key: getattr(transform, key) for key in ("size", "fill", "mean", "std") if hasattr(transform, key)
    }
    notes = {
        "ToTensor": "Divide by 255, and put the channels first.",
        "Padded": "Scale the longer side to the size, and centre the picture on a square of the fill.",
        "standardised": "Give each channel of each image mean 0 and sample deviation 1.",
    }
    values |= {"interpolation": transform.interpolation.value} if hasattr(transform, "interpolation") else {}
    return {"name": name, **values, **({"note": notes[name]} if name in notes else {})}


def _of_texts(kind: Texts, stem: str) -> tuple[dict[str, Any], dict[str, str]]:
    tokenizer = kind.tokenizer.loaded
    about = {"kind": "texts", "max_length": kind.tokenizer.frame.length if kind.tokenizer.cuts else None}
    if not tokenizer.is_fast:
        return about | {"tokenizer_name": kind.tokenizer.name}, {}
    kind.sources(["a"]).plain.load(np.arange(1))  # That leaves our padding and truncation set.
    return about | {"tokenizer_file": stem + TOKENIZER}, {
        stem + TOKENIZER: tokenizer.backend_tokenizer.to_str()
    }
