"""Models from the Hugging Face Hub, which a server on this machine stands in for."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from asgdro_plugin import load_run, report, train
from asgdro_plugin.errors import UserError
from asgdro_plugin.models import hub
from tests.models.support import WORDS, edit_json, write_bert, write_tokenizer
from tests.models.test_text_encoders import reviews
from tests.support import LISTING, read_records

NAME, FIRST, SECOND = "someone/model", "1" * 40, "2" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        server.asked.append(path)
        if NAME not in path:
            return self.reply(404, **{"X-Error-Code": "RepoNotFound"})
        revision, _, title = (
            path.partition(NAME)[2].removeprefix("/revision/").removeprefix("/resolve/").partition("/")
        )
        commit = server.main if revision in ("", "main") else revision
        folder = server.root / commit
        if not folder.is_dir():
            return self.reply(404, **{"X-Error-Code": "RevisionNotFound"})
        if not title:
            files = [{"rfilename": file.name} for file in folder.iterdir()]
            return self.reply(200, json.dumps({"id": NAME, "sha": commit, "siblings": files}).encode())
        if server.is_gated:
            return self.reply(401, **{"X-Error-Code": "GatedRepo"})
        content = (folder / title).read_bytes()
        return self.reply(200, content, ETag=hashlib.sha256(content).hexdigest(), **{"X-Repo-Commit": commit})

    do_HEAD = do_GET

    def reply(self, status, content=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Its second commit has the same weights, and swaps two words."""
    served = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    vars(served).update(root=tmp_path / "hub", main=FIRST, asked=[], is_gated=False)
    for commit in (FIRST, SECOND):
        write_bert(served.root / commit)
    write_tokenizer(served.root / SECOND, [*WORDS[:-2], "bad", "good"])
    address = f"http://127.0.0.1:{served.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")

    def on_a_new_machine():
        machine = tmp_path / f"machine{len(served.asked)}"
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(machine / "hub"))
        monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(machine / "assets"))
        hub._files_on_hub.cache_clear()
        served.asked.clear()

    served.on_a_new_machine = on_a_new_machine
    on_a_new_machine()
    threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
    yield served
    served.shutdown()
    served.server_close()
    hub._files_on_hub.cache_clear()


def trained(folder, backbone=NAME, blocks=0, **flags):
    hparams = {"backbone": backbone, "trainable_blocks": blocks, "lr": 0.01}
    return train(reviews(), "ERM", folder, hparams, steps=60, quiet=True, **flags)


@pytest.mark.parametrize("blocks", [0, None])
def test_a_run_keeps_its_commit_when_main_moves(server, tmp_path, blocks):
    expected = (
        trained(tmp_path / "runs" / "0", blocks=blocks).predict(["b c b d good", "b c b d bad"]).tolist()
    )
    assert expected == ["good", "bad"]
    assert read_records(tmp_path / "runs" / "0")[0]["hparams"]["backbone"] == f"{NAME}@{FIRST}"
    server.main = SECOND
    server.on_a_new_machine()
    assert load_run(tmp_path / "runs" / "0").predict(["b c b d good", "b c b d bad"]).tolist() == expected
    assert any(path.endswith("model.safetensors") for path in server.asked) == (blocks == 0)
    assert (
        trained(tmp_path / "runs" / "0", blocks=blocks).predict(["b c b d good", "b c b d bad"]).tolist()
        == expected
    )

    trained(tmp_path / "runs" / "1", blocks=blocks, trial_seed=1)
    trained(tmp_path / "runs" / "2", f"{NAME}@{FIRST}", blocks, trial_seed=2)
    rows = report(tmp_path / "runs")
    assert sorted(rows[rows.metric == rows.metric.iloc[0]].trials) == [1, 2]


def test_a_sweep_keeps_its_commit(asgdro, server, tmp_path):
    reviews().to_csv(tmp_path / "t.csv", index=False)
    hparams = {"backbone": NAME, "trainable_blocks": 0}
    train(tmp_path / "t.csv", "ERM", tmp_path / "sweep" / "first", hparams, steps=1, quiet=True)
    server.main = SECOND
    server.on_a_new_machine()
    flags = [
        "--datasets",
        tmp_path / "t.csv",
        "--algorithms",
        "ERM",
        "--n_hparams",
        1,
        "--n_trials",
        2,
        "--steps",
        1,
    ]
    said = asgdro(
        "sweep",
        "launch",
        *flags,
        "--hparams",
        json.dumps(hparams),
        "--output_dir",
        tmp_path / "sweep",
        LISTING,
    )
    assert "2 jobs: 1 done" in said.err
    assert f"{NAME}@{FIRST}" in said.out


def test_a_local_copy_is_used_without_a_word_to_the_hub(server, tmp_path):
    trained(tmp_path / "first")
    hub._files_on_hub.cache_clear()
    server.asked.clear()
    assert trained(tmp_path / "second", trial_seed=1).predict(["b c b d good"]).tolist() == ["good"]
    assert server.asked == []


def test_a_copy_that_another_program_made_serves_when_the_hub_is_down(server, tmp_path, monkeypatch, capsys):
    trained(tmp_path / "first")
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "none"))
    hub._files_on_hub.cache_clear()
    server.shutdown()
    server.server_close()
    assert load_run(tmp_path / "first").predict(["b c b d good"]).tolist() == ["good"]
    server.on_a_new_machine()
    with pytest.raises(UserError, match="out of reach"):
        load_run(tmp_path / "first")


@pytest.mark.parametrize(
    ("name", "cause"),
    [(NAME, "It is gated"), ("someone/other", "no such model"), (f"{NAME}@v9", "no such revision")],
)
def test_the_cause_of_a_failed_download_is_named(server, tmp_path, name, cause):
    server.is_gated = True
    with pytest.raises(UserError, match=cause):
        trained(tmp_path / "run", name)


def test_a_stored_runs_encoder_that_now_wants_code_is_refused(tmp_path):
    write_bert(tmp_path / "a@b")
    trained(tmp_path / "run", str(tmp_path / "a@b"))
    edit_json(tmp_path / "a@b" / "config.json", auto_map={"AutoModel": "mine.Model"})
    with pytest.raises(UserError, match="needs code of its own"):
        load_run(tmp_path / "run")
