"""A trained model as an ONNX file, which is written only if it agrees with the model."""

import json
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from asgdro_plugin import __version__
from asgdro_plugin.data.grouped import Inputs
from asgdro_plugin.data.target import Number, Target
from asgdro_plugin.errors import UserError, first_line, require_extra
from asgdro_plugin.files import require_new_output, write_text
from asgdro_plugin.models.frozen import Frozen
from asgdro_plugin.runs.trained_model import TrainedModel
from asgdro_plugin.serving import table_graph
from asgdro_plugin.serving.recipes import made_up_batch, preprocessing_of, takes_raw_values

log = logging.getLogger(__name__)
OPSET = 18  # The exporter's own, so nothing is converted, and the first with antialiased resizing
TRACED_SIZE, CHECKED_SIZES = 2, (1, 5)
TOLERANCE = 1e-3  # As a share of the largest logit, or of 1
REMEDY = "Nothing was written. Serve it with asgdro_plugin.load_run, or upgrade torch and onnxscript."


class Exported(NamedTuple):
    files: list[Path]
    """The model first."""
    largest_difference: float
    """Between its logits and the run's."""


def check_can_export(output: Path) -> None:
    require_extra("onnx", "onnx", "onnxscript", "onnxruntime")
    if output.suffix.lower() != ".onnx":
        raise UserError(f"--output is {output}. Give a file that ends in .onnx.")
    for path in (output, output.with_suffix(".json")):
        require_new_output(path)


def export(model: TrainedModel, output: Path) -> Exported:
    check_can_export(output)
    model = deepcopy(model).cpu().eval()  # Tracing needs its frozen parts laid open.
    for part in model.modules():
        if isinstance(part, Frozen) and part.precision != "float32":
            log.warning(
                "The export computes its features in float32, so its scores differ slightly from the run's."
            )
            part.precision = "float32"
    traced = made_up_batch(model, TRACED_SIZE)
    checked, expected = zip(*(_made_up_case(model, size) for size in CHECKED_SIZES), strict=True)
    preprocessing, texts = preprocessing_of(model, output.stem)
    outputs = ["logits", "probabilities"] if model.class_names else ["value"]
    about = _description(model, traced, outputs) | {"preprocessing": preprocessing}
    texts[f"{output.stem}.json"] = json.dumps(about, indent=2, ensure_ascii=False) + "\n"
    with _draft_of(output) as draft:
        _write(model, traced, outputs, draft)
        if takes_raw_values(model):
            table_graph.add_encoding(draft, model.schema)
        difference = _largest_difference(draft, checked, expected, model.method.task.target)
        for name, text in texts.items():
            write_text(draft.with_name(name), text)
        drafts = [draft, *sorted(set(draft.parent.iterdir()) - {draft})]
        for path in drafts:
            require_new_output(output.with_name(path.name))
        return Exported([path.rename(output.with_name(path.name)) for path in drafts], difference)


@contextmanager
def _draft_of(output: Path) -> Iterator[Path]:
    """A file of the same name in a scratch folder, so that a failed export leaves nothing behind."""
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".export", dir=output.parent) as scratch:
            yield Path(scratch, output.name)
    except OSError as error:
        raise UserError(
            f"Cannot write {output}: {error.strerror or error}. Free some space or correct the permissions, "
            "then export again."
        ) from error


def _made_up_case(model: TrainedModel, size: int) -> tuple[dict[str, Any], Any]:
    """Inputs as a server would pass them, and the model's outputs for them."""
    if takes_raw_values(model):
        passed, examples = table_graph.made_up_rows(model.schema, size)
        batch = model.preprocess(examples)
    else:
        batch = made_up_batch(model, size)
        passed = {name: part.numpy() for name, part in _named(batch).items()}
    with torch.no_grad():
        return passed, model(batch).numpy()


def _named(batch: Inputs) -> dict[str, Tensor]:
    return dict(batch) if isinstance(batch, Mapping) else {"inputs": batch}


def _description(model: TrainedModel, batch: Inputs, outputs: list[str]) -> dict[str, Any]:
    inputs = {
        name: {
            "dtype": str(part.dtype).removeprefix("torch."),
            "shape": ["batch", *(["length"] if isinstance(batch, Mapping) else part.shape[1:])],
        }
        for name, part in _named(batch).items()
    }
    decision = model.run.decision
    made = {"algorithm": model.args["algorithm"], "step": model.run.step, "asgdro_plugin": __version__}
    return {
        "format_version": 2,
        **made,
        "class_names": model.class_names,
        "calibration": {"scale": decision.scale, "biases": list(decision.biases)}
        if decision.biases
        else None,
        "inputs": table_graph.inputs_of(model.schema) if takes_raw_values(model) else inputs,
        "outputs": outputs,
    }


class _Listed(nn.Module):
    """It takes a list of tensors, since the exporter would take a dict of tokens for keywords."""

    def __init__(self, model: TrainedModel, names: Sequence[str]) -> None:
        super().__init__()
        self.network, self._names = model.method.as_exported(), names
        self._target, self._decision = model.method.task.target, model.run.decision

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        logits = self.network(dict(zip(self._names, inputs, strict=True)) if self._names else inputs[0])
        if isinstance(self._target, Number):
            return (self._target.in_units(logits),)
        logits = self._decision.shifted(logits)
        return logits, logits.softmax(1)


def _write(model: TrainedModel, batch: Inputs, outputs: list[str], path: Path) -> None:
    named, is_text = _named(batch), isinstance(batch, Mapping)
    axes = {0: "batch", 1: "length"} if is_text else {0: "batch"}
    try:
        with _quietly():
            program = torch.onnx.export(
                _Listed(model, list(named) * is_text).eval(),
                (list(named.values()),),
                opset_version=OPSET,
                input_names=list(named),
                output_names=outputs,
                dynamic_shapes=([axes] * len(named),),
                dynamo=True,
                verbose=False,
            )
            assert program is not None
            for node in program.model.graph.all_nodes():  # Their stack traces name this machine's folders.
                node.metadata_props.clear()
            program.save(path)
    except (RuntimeError, ValueError) as error:
        raise UserError(
            f"PyTorch cannot express this model in ONNX ({first_line(error.__cause__ or error)}). {REMEDY}"
        ) from error


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter reports on its own workings, and our check is what counts."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def _largest_difference(
    path: Path, batches: Sequence[dict[str, Any]], expected: Sequence[Any], target: Target
) -> float:
    import onnxruntime

    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        found = [session.run(None, batch)[0] for batch in batches]
        difference = float(np.abs(np.concatenate(found) - np.concatenate(expected)).max())
    except Exception as error:  # Its errors share no base class.
        raise UserError(
            f"ONNX Runtime cannot run the exported model ({first_line(error)}). {REMEDY}"
        ) from error
    mean, scale = (target.mean, target.scale) if isinstance(target, Number) else (0, 1)
    if not difference <= TOLERANCE * max(scale, np.abs(np.concatenate(expected) - mean).max()):
        raise UserError(f"The exported model's outputs differ from the run's by {difference:.2g}. {REMEDY}")
    return difference
