"""Each command and each Python call gives each of its warnings once."""

import logging

import pytest

from asgdro_plugin import evaluate, report, train
from asgdro_plugin.reports.results import Report
from tests.api.support import QUICK, people
from tests.reports.synthetic import split_record, write_run

NEW_CATEGORY = "categories that training lacked"


def test_evaluate_warns_in_every_call(asgdro, tmp_path, capsys, caplog, monkeypatch):
    train(people().assign(kind="usual"), "ERM", tmp_path / "run", **QUICK)
    new = people(seed=1).assign(kind="other")
    new.to_csv(tmp_path / "new.csv", index=False)
    for _ in range(2):
        assert asgdro("evaluate", tmp_path / "run", tmp_path / "new.csv").err.count(NEW_CATEGORY) == 1
        evaluate(tmp_path / "run", new)
        assert capsys.readouterr().err.count(NEW_CATEGORY) == 1

    monkeypatch.setattr(logging.getLogger("asgdro_plugin"), "handlers", [caplog.handler])
    caplog.clear()
    for calls in (1, 2):
        evaluate(tmp_path / "run", new)
        assert caplog.text.count(NEW_CATEGORY) == calls
    assert caplog.handler.filters == []


@pytest.mark.parametrize("in_python", [False, True])
def test_a_comparison_gives_each_warning_once(asgdro, tmp_path, capsys, monkeypatch, in_python):
    for algorithm in ("ERM", "ASGDRO"):
        write_run(tmp_path / algorithm, [split_record(0.5, 0.5)], dataset="waterbirds", algorithm=algorithm)
    # As if two of the report's checks had found the same thing
    monkeypatch.setattr(Report, "warnings", property(lambda self: self.notes * 2))
    for _ in range(2):
        if in_python:
            report(tmp_path, against="ERM")
        printed = capsys.readouterr() if in_python else asgdro("report", tmp_path, "--against", "ERM")
        assert printed.err.count("too few trials") == 1
