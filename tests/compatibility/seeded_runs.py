"""Short seeded runs, through the command alone, so that any release can make them.

``python -m tests.compatibility.seeded_runs FILE`` writes their records.
"""

import json
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from asgdro_plugin.cli.main import main
from tests.algorithms.clip.tiny import write_clip

WITH_BACKBONE = ["ERM", "ASAM", "GroupDRO", "ASGDRO", "LISA"]
WITH_CLIP = ["CLIP", "DPLCLIP", "DPLCLIP_GroupDRO", "DPLCLIP_ASGDRO"]
# One of each kind of data set, and both the defaults and a random draw.
DATA = {"ColoredDigits": ["--hparams_seed", "0"], "DebugDigits": ["--hparams_seed", "2", "--test_envs", "1"]}
BASELINES = ["IRM", "IB_IRM", "VREx", "CORAL", "Mixup", "Fish", "PDE", "DFR"]
INFERRING = "GroupDRO with inferred groups"
CASES = [f"{name} on {dataset}" for name in WITH_BACKBONE + WITH_CLIP + BASELINES for dataset in DATA]
CASES.append(f"{INFERRING} on ColoredDigits")


def write_fixed_clip(folder):
    """Its weights do not depend on how open_clip initialises a model."""
    file = Path(write_clip(folder)) / "open_clip_model.safetensors"
    weights = {
        name: np.array(np.random.RandomState(zlib.crc32(name.encode())).normal(0, 0.3, old.shape), "float32")
        for name, old in load_file(file).items()
    }
    save_file(weights, file)
    return str(folder)


def records_of(case, folder, clip):
    algorithm, dataset = case.split(" on ")
    hparams = {"batch_size": 8, **({"clip_backbone": clip} if algorithm in WITH_CLIP else {})}
    if algorithm == INFERRING:
        algorithm, hparams = "GroupDRO", hparams | {"infer_groups": True, "xrm_steps": 40, "xrm_check": False}
    flags = ["--dataset", dataset, "--algorithm", algorithm, *DATA[dataset], "--hparams", json.dumps(hparams)]
    flags += ["--steps", "5", "--checkpoint_freq", "4", "--seed", "3", "--trial_seed", "1", "--device", "cpu"]
    assert main(["train", *flags, "--output_dir", str(folder)]) == 0
    text = (folder / "results.jsonl").read_text().replace(str(folder), "RUN").replace(clip, "CLIP")
    records = map(json.loads, text.splitlines())
    return [
        {key: v for key, v in record.items() if key not in ("step_time", "versions")} for record in records
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        clip = write_fixed_clip(Path(scratch, "clip"))
        found = {case: records_of(case, Path(scratch, str(i)), clip) for i, case in enumerate(CASES)}
    lines = [f"{json.dumps(case)}: {json.dumps(records, sort_keys=True)}" for case, records in found.items()]
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n")
