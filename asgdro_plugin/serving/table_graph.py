"""A table's encoding as the first part of an ONNX graph, so that a server hands over raw values."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from asgdro_plugin.data.inputs.encoding import Encoding
from asgdro_plugin.data.inputs.features import CATEGORY_GAPS, tidied_category
from asgdro_plugin.data.names import DIGIT_OF, canonical
from asgdro_plugin.data.schema import ARRAY, CATEGORY, DATE, Schema

ENCODED = "inputs"
"""The network's own input."""
OUTPUTS = ("logits", "probabilities", "value")
_INNER, _ML_DOMAIN, _ML_OPSET = "asgdro/", "ai.onnx.ml", 2
MOST_TRAILING_ZEROS, WIDEST_CODE = 6, 12


def inputs_of(schema: Schema) -> dict[str, dict[str, Any]]:
    """By the graph's name for each, which is its column's title unless an output has that."""
    encoding = Encoding(**schema.encoding or {})
    if schema.of_type(ARRAY):
        return {ENCODED: {"type": ARRAY, "dtype": "float32", "shape": ["batch", len(encoding.numbers)]}}
    inputs = {}
    for title in [*encoding.numbers, *filter(encoding.categories.get, encoding.categories)]:
        name, kind = title, schema.inputs[title]
        while name in OUTPUTS or (name != title and name in schema.inputs):
            name += "_"
        dtype = "string" if kind == CATEGORY else "float64"
        inputs[name] = {"column": title, "type": kind, "dtype": dtype, "shape": ["batch"]}
    return inputs


def made_up_rows(schema: Schema, size: int) -> tuple[dict[str, Any], Any]:
    """Raw values with gaps, for the graph and for ``TrainedModel.preprocess``."""
    import pandas

    encoding, random = Encoding(**schema.encoding or {}), np.random.default_rng(size)
    numbers = random.normal(encoding.means, encoding.scales, (size, len(encoding.numbers)))
    numbers[1:2] = np.nan
    if schema.of_type(ARRAY):
        return {ENCODED: numbers.astype(np.float32)}, numbers.astype(np.float32)
    raw: dict[str, Any] = dict(zip(encoding.numbers, numbers.T.copy(), strict=True))
    raw |= {
        title: random.choice([*known] or [""], size).astype(object)
        for title, known in encoding.categories.items()
    }
    frame = pandas.DataFrame(raw | {t: pandas.to_datetime(raw[t], unit="s") for t in schema.of_type(DATE)})
    return {name: raw[about["column"]] for name, about in inputs_of(schema).items()}, frame


def add_encoding(path: Path, schema: Schema) -> None:
    """Rewrite a network's file, so that it takes the inputs of ``inputs_of``."""
    import onnx
    from onnx import TensorProto, helper

    model = onnx.compose.add_prefix(onnx.load(path), _INNER, rename_outputs=False, rename_functions=False)
    encoding, inputs, graph = Encoding(**schema.encoding or {}), inputs_of(schema), _Graph()
    types = {"float32": TensorProto.FLOAT, "float64": TensorProto.DOUBLE, "string": TensorProto.STRING}
    parts: list[str] = []
    if schema.of_type(ARRAY):
        parts += _numbers(graph, graph.add("Cast", ENCODED, to=TensorProto.DOUBLE), encoding)
    elif encoding.numbers:
        columns = [graph.as_column(name) for name, about in inputs.items() if about["type"] != CATEGORY]
        parts += _numbers(graph, graph.add("Concat", *columns, axis=1), encoding)
    for name, about in inputs.items():
        if about["type"] == CATEGORY:
            parts.append(_category(graph, name, about["column"], encoding))
    floats = [graph.add("Cast", part, to=TensorProto.FLOAT) for part in parts]
    graph.nodes.append(helper.make_node("Concat", floats, [model.graph.input[0].name], axis=1))

    nodes = [*graph.nodes, *model.graph.node]
    del model.graph.node[:], model.graph.input[:]
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(graph.constants)
    model.graph.input.extend(
        helper.make_tensor_value_info(name, types[about["dtype"]], about["shape"])
        for name, about in inputs.items()
    )
    model.opset_import.append(helper.make_opsetid(_ML_DOMAIN, _ML_OPSET))
    onnx.save(model, path)


class _Graph:
    """Nodes and constants, each of which gets a name of its own."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        from onnx import helper

        name = f"{_INNER}encoding/node{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(self, values: Any) -> str:
        from onnx import numpy_helper

        name = f"{_INNER}encoding/constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(values, name))
        return name

    def as_column(self, name: str) -> str:
        return self.add("Unsqueeze", name, self.constant(np.array([1], np.int64)))


def _numbers(graph: _Graph, values: str, encoding: Encoding) -> Iterator[str]:
    fills, means, scales = (
        graph.constant(np.array(each, np.float64))
        for each in (encoding.fills, encoding.means, encoding.scales)
    )
    gaps = graph.add("IsNaN", values)
    yield graph.add("Div", graph.add("Sub", graph.add("Where", gaps, fills, values), means), scales)
    if encoding.with_gaps:
        yield graph.add("Gather", gaps, graph.constant(np.array(encoding.with_gaps, np.int64)), axis=1)


def _category(graph: _Graph, name: str, title: str, encoding: Encoding) -> str:
    known = encoding.categories[title]
    written = sorted({form for value in known for form in _ways_to_write(value)})
    places = encoding.places_in(title, list(map(tidied_category, written)))
    place = graph.add(
        "LabelEncoder",
        name,
        domain=_ML_DOMAIN,
        keys_strings=written,
        values_int64s=places,
        default_int64=len(known),
    )
    return graph.add("Equal", graph.as_column(place), graph.constant(np.arange(len(known), dtype=np.int64)))


def _ways_to_write(value: str) -> set[str]:
    """As files and programming languages do. ONNX can look a text up, and cannot tidy one."""
    plain = canonical(value)
    ways = {value, plain, unicodedata.normalize("NFD", value)}
    if plain in ("", "True", "False"):
        words = {plain} if plain else {*CATEGORY_GAPS, "NaN", "None"}
        ways |= {DIGIT_OF[plain], f"{DIGIT_OF[plain]}.0"} if plain else set()
        ways |= {form for word in words for form in (word, word.lower(), word.upper(), word.title())}
    elif re.fullmatch(r"-?\d+(\.\d+)?", plain):
        stems = {plain} if "." in plain else {f"{plain}.0", f"{int(plain[:99])}.0"}
        ways |= {stem + "0" * zeros for stem in stems for zeros in range(MOST_TRAILING_ZEROS)}
        ways |= {stem.removesuffix(".0") for stem in stems}
        ways |= {plain.zfill(width) for width in range(WIDEST_CODE + 1) if plain.isdecimal()}
    elif re.fullmatch(r"\d{4}-\d\d-\d\d", plain):
        ways |= {f"{plain} 00:00:00", f"{plain}T00:00:00"}
    return ways
