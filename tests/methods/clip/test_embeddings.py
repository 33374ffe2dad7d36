import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image

from asgdro_plugin import progress
from asgdro_plugin.errors import UserError
from asgdro_plugin.methods.algorithms.clip import CLIP
from asgdro_plugin.methods.clip import embeddings
from asgdro_plugin.records.shard_store import ShardStore
from tests.methods.clip.tiny import write_clip
from tests.support import forked, write_image


@pytest.fixture
def paths(tmp_path):
    for i in range(5):
        write_image(tmp_path / "images" / f"{i}.bmp", 50 * i)
    return sorted(map(str, (tmp_path / "images").iterdir()))


@pytest.fixture
def embed(tiny_clip):
    """Checks the embeddings against fresh ones, and says how many pictures were encoded for them."""

    def call(paths, backbone=tiny_clip, **hparams):
        embedder, encoded = CLIP(clip_backbone=backbone, **hparams).embedder(), []
        clip = embedder.clip
        fresh = clip.model.encode_image(torch.stack([clip.preprocess(Image.open(path)) for path in paths]))
        clip.model.visual.register_forward_pre_hook(lambda _, inputs: encoded.append(len(inputs[0])))
        torch.testing.assert_close(embedder.of_files(paths), fresh, atol=1e-5, rtol=0)
        return sum(encoded)

    return call


def test_each_picture_is_encoded_once(embed, paths, tmp_path):
    assert [embed(paths[:3]), embed(paths[::-1]), embed(paths + paths)] == [3, 2, 0]
    copied = shutil.copytree(tmp_path / "images", tmp_path / "copy")
    assert embed([str(path) for path in copied.iterdir()]) == 0


def test_a_warm_job_reads_no_file(embed, paths, tiny_clip, monkeypatch):
    embed(paths)
    settings = CLIP(clip_backbone=tiny_clip)
    embedder = settings.embedder()
    monkeypatch.delattr(Image, "open")
    monkeypatch.delattr(embeddings.Path, "read_bytes")
    assert embedder.of_files(paths).shape == (5, 48)


def test_a_file_changed_under_the_same_size_and_time(embed, paths, tmp_path):
    embed(paths)
    changed = tmp_path / "images" / "0.bmp"
    before = changed.stat()
    write_image(changed, 222)
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (changed.stat().st_size, embed(paths)) == (before.st_size, 1)


@pytest.mark.parametrize("change", [{"seed": 1}, {"quick_gelu": True}, {"preprocess": {"mean": [0, 0, 0]}}])
def test_other_weights_or_preprocessing_at_the_same_path(embed, paths, tmp_path, change):
    embed(paths, write_clip(tmp_path / "clip"))
    assert embed(paths, write_clip(tmp_path / "clip", **change)) == 5


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-40], lambda b: b[:600] + bytes([b[600] ^ 1]) + b[601:]]
)
def test_a_damaged_cache_is_rebuilt(embed, paths, cache_dir, damage):
    embed(paths)
    for shard in cache_dir.rglob("*.npz"):
        shard.write_bytes(damage(shard.read_bytes()))
    assert [embed(paths), embed(paths)] == [5, 0]


def test_an_unwritable_cache_costs_only_speed(embed, paths):
    assert [embed(paths, cache_dir=f"{paths[0]}/cache") for _ in range(2)] == [5, 5]


def test_an_interrupted_fill_is_kept(embed, paths, tiny_clip, tmp_path, monkeypatch):
    monkeypatch.setattr(embeddings, "BATCH_SIZE", 2)
    (tmp_path / "empty.png").touch()
    settings = CLIP(clip_backbone=tiny_clip)
    with pytest.raises(UserError, match=r"empty\.png"):
        settings.embedder().of_files([*paths, str(tmp_path / "empty.png")])
    assert embed(paths) == 1


def test_filling_shows_progress(embed, paths, monkeypatch, capsys):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    embed(paths)
    assert "Encoding images: 5/5" in capsys.readouterr().err


JOB = """
import pathlib, sys, time
from asgdro_plugin.methods.algorithms.clip import CLIP
embedder, meeting = CLIP(clip_backbone=sys.argv[1]).embedder(), pathlib.Path(sys.argv[2])
embedder.clip.model.visual.register_forward_pre_hook(lambda *_: print("encoding") or time.sleep(1))
meeting.touch()
for _ in range(12_000):
    if len(list(meeting.parent.glob("ready*"))) < 2:
        time.sleep(0.01)
print(embedder.of_files(sys.argv[3:]).sum().item())
"""


def test_jobs_that_start_together_share_the_work(embed, paths, tiny_clip, tmp_path):
    with ThreadPoolExecutor() as pool:
        outputs = list(
            pool.map(lambda i: forked("-c", JOB, tiny_clip, tmp_path / f"ready{i}", *paths).stdout, "01")
        )
    assert "".join(outputs).count("encoding") == 1
    assert outputs[0].split()[-1] == outputs[1].split()[-1]
    assert embed(paths) == 0


def test_no_flipped_bit_gives_a_wrong_row(tmp_path):
    store, rows = ShardStore(tmp_path), {bytes([i]) * 16: np.full(512, i, "float32") for i in range(20)}
    store.write(rows)
    (shard,) = tmp_path.iterdir()
    whole = shard.read_bytes()
    header = whole.rindex(b"\x93NUMPY")
    for place, bit in product(
        [*range(header - 50, header + 128), *range(len(whole) - 130, len(whole))], range(8)
    ):
        shard.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << bit]) + whole[place + 1 :])
        assert all(np.array_equal(row, rows[key]) for key, row in store.read(rows.keys()).items())
