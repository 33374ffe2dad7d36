"""The feature cache, with CLIP as its encoder."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image

from asgdro_plugin import progress
from asgdro_plugin.algorithms.clip import CLIP
from asgdro_plugin.algorithms.methods.frozen_clip import as_clip_sees
from asgdro_plugin.data.inputs.images import Images
from asgdro_plugin.errors import UserError
from asgdro_plugin.features import batching, digests
from asgdro_plugin.features import cache as features
from asgdro_plugin.features.store import ShardStore
from tests.algorithms.clip.tiny import write_clip
from tests.support import ROOT, forked, write_image


@pytest.fixture
def paths(tmp_path):
    for i in range(5):
        write_image(tmp_path / "images" / f"{i}.bmp", 50 * i)
    return sorted(map(str, (tmp_path / "images").iterdir()))


def cached(cache, paths):
    return cache.of(as_clip_sees(Images().sources(paths).plain, cache.frozen), np.arange(len(paths)))


@pytest.fixture
def embed(tiny_clip):
    """Checks the embeddings against fresh ones, and says how many pictures were encoded for them."""

    def call(paths, backbone=tiny_clip, **hparams):
        cache, encoded = CLIP(clip_backbone=backbone, **hparams).embeddings(), []
        clip = cache.frozen
        fresh = clip.model.encode_image(torch.stack([clip.preprocess(Image.open(path)) for path in paths]))
        clip.model.visual.register_forward_pre_hook(lambda _, inputs: encoded.append(len(inputs[0])))
        torch.testing.assert_close(cached(cache, paths).load(np.arange(len(paths))), fresh, atol=1e-5, rtol=0)
        return sum(encoded)

    return call


def test_each_picture_is_encoded_once(embed, paths, tmp_path):
    assert [embed(paths[:3]), embed(paths[::-1]), embed(paths + paths)] == [3, 2, 0]
    copied = shutil.copytree(tmp_path / "images", tmp_path / "copy")
    assert embed([str(path) for path in copied.iterdir()]) == 0


def test_a_warm_job_reads_no_file(embed, paths, tiny_clip, monkeypatch):
    embed(paths)
    cache, opened, open_image = CLIP(clip_backbone=tiny_clip).embeddings(), [], Image.open
    monkeypatch.setattr(Image, "open", lambda file: opened.append(file) or open_image(file))
    monkeypatch.delattr(digests, "_read")
    assert (cached(cache, paths).load(np.arange(5)).shape, len(opened)) == ((5, 48), 0)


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
    "damage", [lambda b: b"", lambda b: b[:-40], lambda b: b[:6] + bytes([b[6] ^ 1]) + b[7:]]
)
def test_a_damaged_cache_is_rebuilt(embed, paths, cache_dir, damage):
    embed(paths)
    for shard in cache_dir.rglob("*.shard"):
        shard.write_bytes(damage(shard.read_bytes()))
    assert [embed(paths), embed(paths)] == [5, 0]


def test_an_unwritable_cache_costs_only_speed(embed, paths):
    assert [embed(paths, cache_dir=f"{paths[0]}/cache") for _ in range(2)] == [5, 5]


def test_an_interrupted_fill_is_kept(embed, paths, tiny_clip, tmp_path, monkeypatch):
    monkeypatch.setattr(batching, "BATCH_SIZE", 2)
    (tmp_path / "empty.png").touch()
    with pytest.raises(UserError, match=r"empty\.png"):
        cached(CLIP(clip_backbone=tiny_clip).embeddings(), [*paths, str(tmp_path / "empty.png")])
    assert embed(paths) == 1


def test_filling_shows_progress(embed, paths, monkeypatch, capsys):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    embed(paths)
    assert "Computing features: 5/5" in capsys.readouterr().err


JOB = """
import pathlib, sys, time
from asgdro_plugin.algorithms.clip import CLIP
from tests.algorithms.test_features import cached, features, np
cache, meeting = CLIP(clip_backbone=sys.argv[1]).embeddings(), pathlib.Path(sys.argv[2])
features.EXAMPLES_FOR_A_SHARE = int(sys.argv[3])
def meet(stage, jobs):
    meeting.with_name(stage + meeting.name).touch()
    for _ in range(12_000):
        if len(list(meeting.parent.glob(stage + "*"))) < jobs:
            time.sleep(0.01)
def note(_, inputs):
    if len(inputs[0]) > 1:
        print(len(inputs[0]))
        meet("encoding", -(-5 // features.EXAMPLES_FOR_A_SHARE))
        time.sleep(1)
cache.frozen.model.visual.register_forward_pre_hook(note)
meet("ready", 2)
print(cached(cache, sys.argv[4:]).load(np.arange(5)).sum().item())
"""


@pytest.mark.parametrize(("share", "batches"), [(5, [[], ["5"]]), (3, [["2"], ["3"]])])
def test_jobs_that_start_together_share_the_work(embed, paths, tiny_clip, tmp_path, share, batches):
    def job(name):
        return forked("-c", JOB, tiny_clip, tmp_path / name, str(share), *paths, cwd=ROOT).stdout.split()

    with ThreadPoolExecutor() as pool:
        outputs = list(pool.map(job, "01"))
    assert sorted(lines[:-1] for lines in outputs) == batches
    assert outputs[0][-1] == outputs[1][-1]
    assert embed(paths) == 0


def test_one_job_does_every_share(embed, paths, monkeypatch):
    monkeypatch.setattr(features, "EXAMPLES_FOR_A_SHARE", 2)
    assert [embed(paths[:2]), embed(paths), embed(paths)] == [2, 3, 0]


def test_no_flipped_bit_gives_a_wrong_row(tmp_path):
    rows = {bytes([i]) * 16: bytes([i]) * 8 for i in range(3)}
    ShardStore(tmp_path).write(rows)
    (shard,) = tmp_path.iterdir()
    whole = shard.read_bytes()
    for place, bit in product(range(len(whole)), range(8)):
        shard.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << bit]) + whole[place + 1 :])
        store = ShardStore(tmp_path)
        store.missing(rows)
        found = {key: content for key in rows if (content := store.get(key))}
        assert found.items() < rows.items()


def test_a_disk_that_fills_costs_only_speed(embed, paths, cache_dir, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full:
        full.setattr(os, "fsync", refuse)
        assert embed(paths) == 5
    assert [file.name for file in cache_dir.rglob("*.*") if file.name != ".lock"] == []
    assert [embed(paths), embed(paths)] == [5, 0]


def test_a_cache_that_cannot_fit_is_refused_beforehand(embed, paths, monkeypatch):
    monkeypatch.setattr(ShardStore, "free_bytes", lambda _: 100)
    with pytest.raises(UserError, match="needs 960 bytes, but its disk has 100 bytes free"):
        embed(paths)


def test_clearing_spares_other_files_and_running_jobs(asgdro, paths, tiny_clip, cache_dir):
    source = cached(CLIP(clip_backbone=tiny_clip).embeddings(), paths)
    before = source.load(np.arange(5))
    (cache_dir / "mine.npz").touch()
    assert asgdro("cache").out == f"1.4 kB in {cache_dir}\n"
    assert asgdro("cache", "--clear").out.startswith("Cleared 1.4 kB")
    assert (asgdro("cache").out[:7], (cache_dir / "mine.npz").exists()) == ("0 bytes", True)
    torch.testing.assert_close(source.load(np.arange(5)), before)
