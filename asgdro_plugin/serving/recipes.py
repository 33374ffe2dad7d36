"""For an exported model: how to make its inputs without this package, and some made-up ones."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from asgdro_plugin.data.grouped import Inputs
from asgdro_plugin.data.inputs.encoding import Encoding
from asgdro_plugin.data.inputs.images import ARRAYS, Images
from asgdro_plugin.data.inputs.numbers import GAPS
from asgdro_plugin.data.inputs.texts import Texts
from asgdro_plugin.training.trained_model import TrainedModel

WORDS = "the model is good but this one was not at all what we had in mind".split()  # noqa: SIM905
TOKENIZER = ".tokenizer.json"


def made_up_batch(model: TrainedModel, size: int) -> Inputs:
    """Batches of two sizes have other contents, and texts of other lengths."""
    kind, task, random = model.input_kind, model.method.task, np.random.default_rng(size)
    if isinstance(kind, Texts):
        texts = [" ".join(random.choice(WORDS, size + 2 * row + 1)) for row in range(size)]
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
        return {
            "kind": "images",
            "first": opening,
            "steps": list(map(_step, source.transform.transforms)),
        }, {}
    if task.encoding and "numbers" in task.encoding:
        return _of_vectors(Encoding(**task.encoding)), {}
    return {"kind": "tensors", "first": "Make each input as it was made for training."}, {}


def _step(transform: Any) -> dict[str, Any]:
    """Under torchvision's names. They resize a PIL picture as Pillow does."""
    name = getattr(transform, "__name__", type(transform).__name__).strip("_").removeprefix("Maybe")
    values = {key: getattr(transform, key) for key in ("size", "mean", "std") if hasattr(transform, key)}
    notes = {
        "ToTensor": "Divide by 255, and put the channels first.",
        "standardised": "Give each channel of each image mean 0 and sample deviation 1.",
    }
    values |= {"interpolation": transform.interpolation.value} if hasattr(transform, "interpolation") else {}
    return {"name": name, **values, **({"note": notes[name]} if name in notes else {})}


def _of_texts(kind: Texts, stem: str) -> tuple[dict[str, Any], dict[str, str]]:
    tokenizer = kind.tokenizer
    about = {"kind": "texts", "max_length": min(kind.max_token_length, tokenizer.model_max_length)}
    if not tokenizer.is_fast:
        return about | {"tokenizer_name": tokenizer.name_or_path}, {}
    kind.sources(["a"]).plain.load(np.arange(1))  # That leaves our padding and truncation set.
    return about | {"tokenizer_file": stem + TOKENIZER}, {
        stem + TOKENIZER: tokenizer.backend_tokenizer.to_str()
    }


def _of_vectors(encoding: Encoding) -> dict[str, Any]:
    numbers = zip(encoding.numbers, encoding.fills, encoding.means, encoding.scales, strict=True)
    return {
        "kind": "vectors",
        "first": "Each entry of `features` is one input, in order. With a mean, it is (value - mean) / "
        "scale, and a gap takes `fill` as its value. With `is_gap`, it is 1 for a gap. With `equals`, it is "
        "1 for that text, "
        'and a gap is "". Otherwise it is 0. Among numbers, "none" is a gap too.',
        "gaps": sorted(GAPS - {"none"}),
        "features": [
            *(dict(zip(("column", "fill", "mean", "scale"), number, strict=True)) for number in numbers),
            *({"column": encoding.numbers[i], "is_gap": True} for i in encoding.with_gaps),
            *(
                {"column": name, "equals": value}
                for name, values in encoding.categories.items()
                for value in values
            ),
        ],
    }
