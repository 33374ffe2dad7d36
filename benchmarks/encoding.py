"""Filling the feature cache, beside plain PyTorch, ONNX Runtime and OpenVINO on the same encoder.

python -m benchmarks.encoding TABLE.csv [BACKBONE], for a table with a column path or text.
It needs the onnx extra, and `pip install openvino`. Every side reads and preprocesses its own inputs.
The rivals get the best of several batch sizes, and texts sorted by length.
"""

import json
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import openvino
import pandas
import torch

from asgdro_plugin.config.flags import Job
from asgdro_plugin.data.grouped import in_batches
from asgdro_plugin.features.cache import FeatureCache
from asgdro_plugin.models.frozen import standardised
from asgdro_plugin.runs.plan import plan
from asgdro_plugin.training.allocator import keep_freed_memory

IMAGES, TEXTS, ROUNDS = 120, 512, 3
IMAGE_BATCHES, TEXT_BATCHES = (1, 4), (8, 32)


class OnListedTokens(torch.nn.Module):
    """The exporter would take a dict for keywords."""

    def __init__(self, encoder, names):
        super().__init__()
        self.encoder, self.names = encoder, names

    def forward(self, parts):
        return self.encoder(dict(zip(self.names, parts, strict=True)))


class Workload:
    def __init__(self, table, backbone, scratch):
        self._table, self._backbone, self._scratch = table, backbone, scratch
        self.is_text = "text" in pandas.read_csv(table, nrows=1)
        data, self.frozen = self._built()[:2]
        self.source = data.train.source if self.is_text else replace(data.train.source, kept=None)
        self.rows = np.random.default_rng(0).permutation(data.train.rows)[: TEXTS if self.is_text else IMAGES]

    def _built(self, **hparams):
        hparams |= {"backbone": self._backbone, "trainable_blocks": 0} if self._backbone else {}
        checked = plan(Job(dataset=self._table, output_dir="", hparams=json.dumps(hparams)))
        data = checked.load()
        method = checked.build(data)
        frozen = method.network[0].network
        return data, frozen, method._encoder(frozen), method.network[0].n_outputs

    def filling(self, **hparams):
        _, frozen, encode, width = self._built(**hparams)

        def fill():
            cache = FeatureCache(frozen, encode, Path(tempfile.mkdtemp(dir=self._scratch)), width=width)
            return cache.of(self.source, self.rows).load(self.rows).numpy()

        return fill

    def batches(self, size):
        """Each one's positions and inputs."""
        order = np.argsort(self.source.lengths(self.rows)) if self.is_text else np.arange(len(self.rows))
        for part in in_batches(order, size):
            inputs = self.source.load(self.rows[part])
            yield (
                part,
                {name: each.numpy() for name, each in (inputs if self.is_text else {"x": inputs}).items()},
            )

    def exported(self):
        """The encoder alone. Texts need no windows here, which spares the rivals that work."""
        sample = self.source.load(self.rows[:2])
        model, path = getattr(self.frozen.model, "encoder", self.frozen.model), self._scratch / "encoder.onnx"
        if self.is_text:
            model, names, axes = OnListedTokens(model, list(sample)), list(sample), {0: "batch", 1: "length"}
            sample, shapes = list(sample.values()), [axes] * len(names)
        else:
            names, shapes = ["x"], {0: "batch"}
        torch.onnx.export(
            model.eval(), (sample,), path, input_names=names, dynamic_shapes=(shapes,), verbose=False
        )
        return path


def in_place_order(parts):
    positions, features = map(np.concatenate, zip(*parts, strict=True))
    return standardised(torch.from_numpy(features[positions.argsort()])).numpy()


def with_onnx_runtime(workload, path, size):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options)
    return lambda: in_place_order((part, session.run(None, x)[0]) for part, x in workload.batches(size))


def with_openvino(workload, path, size, hint):
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": hint}
    queue = openvino.AsyncInferQueue(openvino.compile_model(path, "CPU", settings))

    def encode():
        parts = []
        queue.set_callback(
            lambda request, part: parts.append((part, request.get_output_tensor(0).data.copy()))
        )
        for part, inputs in workload.batches(size):
            queue.start_async(inputs, part)
        queue.wait_all()
        return in_place_order(parts)

    return encode


def timed(work):
    started = time.perf_counter()
    features = work()
    return time.perf_counter() - started, features


def quickest(workload, choices):
    """By a quarter of the examples, after a call that warms each up."""
    every, workload.rows = workload.rows, workload.rows[::4]
    best = min(choices, key=lambda work: min(timed(work)[0] for _ in range(2)))
    workload.rows = every
    return best


def main(table, backbone=None):
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        workload = Workload(table, backbone, Path(scratch))
        path, sizes = workload.exported(), TEXT_BATCHES if workload.is_text else IMAGE_BATCHES
        hints = ("LATENCY", "THROUGHPUT")
        contenders = {
            "ours": workload.filling(),
            "ours in bfloat16": workload.filling(feature_precision="bfloat16"),
            "plain": workload.filling(fast_paths=False),
            "ONNX Runtime": quickest(workload, (with_onnx_runtime(workload, path, size) for size in sizes)),
            "OpenVINO": quickest(
                workload, (with_openvino(workload, path, n, hint) for n in sizes for hint in hints)
            ),
        }
        features = {name: work() for name, work in contenders.items()}
        rounds = [{name: timed(work)[0] for name, work in contenders.items()} for _ in range(ROUNDS)]
    print(workload.frozen.name)
    for name, own in features.items():
        each = 1000 * statistics.median(times[name] for times in rounds) / len(workload.rows)
        ratios = sorted(times["ours"] / times[name] for times in rounds)
        print(
            f"{name:18}{each:7.2f} ms an example. Ours / this: {statistics.median(ratios):.2f} "
            f"({ratios[0]:.2f} to {ratios[-1]:.2f}). Most off plain: {abs(own - features['plain']).max():.0e}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
