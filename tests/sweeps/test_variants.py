"""Variants, own ranges, and a search whose winner is run again."""

import csv
import io
import json
import shlex

import pytest
import torch

from asgdro_plugin.errors import UserError
from tests.support import LISTING, contents, read_records
from tests.sweeps.test_expansion import jobs_of

TOP = 'datasets = "ColoredDigits"\nsteps = 4\nn_hparams = 1\nn_trials = 2\n'
ODD_NAME = "=-<b>a</b> & 100%_\\\\ ../é|$x$"


def variant(name, algorithm="ASGDRO", more=""):
    return f'[[variant]]\nname = "{name}"\nalgorithm = "{algorithm}"\n{more}\n'


@pytest.fixture
def launch(asgdro, tmp_path):
    def call(text, *flags, status=0):
        (tmp_path / "s.toml").write_text(text, "utf-8")
        return asgdro(
            "sweep", "launch", tmp_path / "s.toml", "--output_dir", tmp_path / "runs", *flags, status=status
        )

    return call


def test_variants_share_all_but_their_settings_and_each_is_a_row(asgdro, launch, tmp_path):
    text, runs = (
        TOP + variant("dro", "GroupDRO") + variant("flat", more="hparams = { rho = 0 }"),
        tmp_path / "runs",
    )
    launch(text)
    for trial in (0, 1):
        first, second = (torch.load(run / "last.pt")["model"] for run in runs.glob(f"*trial{trial}"))
        torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert "4 done, 2 not started" in launch(text + variant(ODD_NAME, more="hparams = { rho = 3 }")).err
    assert len([path for path in runs.iterdir() if path.is_dir()]) == 6

    name = ODD_NAME.replace("\\\\", "\\")
    report = {
        f: asgdro("report", runs, "--against", "dro", "--format", f).out
        for f in ("json", "csv", "html", "latex")
    }
    rows = {(row["variant"], row["metric"]): row for row in json.loads(report["json"])}
    assert {(key[0], row["algorithm"]) for key, row in rows.items()} == {
        ("dro", "GroupDRO"),
        ("flat", "ASGDRO"),
        (name, "ASGDRO"),
    }
    same, ends = rows["flat", "worst_group_acc"], ("difference", "low", "high")
    assert ([same[end] for end in ends], 90 < same["worst_group_size"] < 110) == ([0] * 3, True)
    assert same["examples_low"] == pytest.approx(-same["examples_high"])
    assert f"'{name}" in {row["variant"] for row in csv.DictReader(io.StringIO(report["csv"]))}
    assert (
        "<b>a" in report["html"],
        "&lt;b&gt;a" in report["html"],
        "difference from dro" in report["html"],
    ) == (False, True, True)
    assert r"\& 100\%\_\textbackslash{}" in report["latex"]
    assert {
        row["title"]
        for row in json.loads(asgdro("hessian", runs, "--samples", 4, "--groups", "--format", "json").out)
    } == {"dro", "flat", name}

    assert "Did you mean 'flat'" in asgdro("report", runs, "--against", "falt", status=2).err
    assert "may be any of" in asgdro("report", runs, "--against", "ASGDRO", status=2).err
    before = contents(runs)
    for edited in (
        text.replace("rho = 0", "rho = 1"),
        text.replace("GroupDRO", "ERM"),
        text.replace("steps = 4", "steps = 5"),
    ):
        assert "has been edited" in launch(edited, status=2).err
    assert contents(runs) == before


def test_a_sweep_without_variants_is_never_trained_again_in_silence(asgdro, launch, tmp_path):
    plain = TOP + 'algorithms = ["ERM"]\n'
    commands = [shlex.split(line)[1:] for line in launch(plain, LISTING).out.splitlines()]
    asgdro(*commands[0])
    assert "from a sweep without variants" in launch(TOP + variant("mine", "ERM"), status=2).err
    printed = launch(plain + variant("-mine"), LISTING)
    assert "1 done, 3 not started" in printed.err
    assert "--seed" not in printed.out  # Only the job that has begun keeps DomainBed's.
    asgdro(*shlex.split(printed.out.splitlines()[0])[1:])
    assert "2 done" in launch(plain + variant("-mine"), LISTING).err


def test_draws_may_come_and_go_but_a_variants_settings_may_not(asgdro, launch, tmp_path):
    text = TOP.replace("n_trials = 2", "n_trials = 1") + variant(
        "a", more="grid = { rho = [1, 2] }\nsearch = { lr = { log = [1e-3, 1] } }"
    )
    for line in launch(text, LISTING, "--n_hparams", 2).out.splitlines():
        asgdro(*shlex.split(line)[1:])
    assert "2 jobs: 2 done" in launch(text, LISTING).err
    assert "2 not started" in launch(text, LISTING, "--n_hparams_from", 2, "--n_hparams", 3).err
    assert "has been edited" in launch(text.replace("[1, 2]", "[1]"), LISTING, status=2).err
    assert "1 done" in asgdro("sweep", "status", tmp_path / "s.toml", "--output_dir", tmp_path / "runs").out
    flags = ["--dataset", "ColoredDigits", "--steps", 4, "--variant", "a", "--hparams", '{"rho": 3}']
    asgdro("train", *flags, "--output_dir", tmp_path / "other" / "run")
    assert "sweeps that differ in lr, rho use this name" in asgdro("report", tmp_path).err


def jobs_in(tmp_path, text, **flags):
    (tmp_path / "s.toml").write_text(f'datasets = "ColoredDigits"\n{text}')
    return jobs_of(tmp_path / "s.toml", **flags)


def test_flags_choose_among_variants_and_override_them(tmp_path):
    text = (
        'n_hparams = 1\nalgorithms = ["ERM"]\n'
        + variant("a", more="hparams = { rho = 1 }")
        + variant("b", "IRM")
    )
    every = jobs_in(tmp_path, text)
    assert ({job.seed for job in every}, len(every)) == ({0}, 9)
    for name in ("a", "asgdro", "ERM"):
        assert set(jobs_in(tmp_path, text, algorithms=[name])) < set(every)
    assert {job.hparams for job in jobs_in(tmp_path, text, algorithms=["a"], hparams={"rho": 2})} == {
        '{"rho": 2.0}'
    }


def test_own_ranges(tmp_path):
    ranges = "lr = { log = [1e-5, 1e-2] }, rho = { choice = [0.05, 0.5] }, batch_size = { uniform = [8, 9] }"
    jobs = jobs_in(
        tmp_path, f'algorithms = ["ERM", "ASGDRO"]\nn_hparams = 60\nn_trials = 2\nsearch = {{ {ranges} }}'
    )
    erm, ours = ([json.loads(j.hparams) for j in jobs if j.algorithm == name] for name in ("ERM", "ASGDRO"))
    assert (len(ours), ours[:60] == ours[60:], {job.hparams_seed for job in jobs}) == (120, True, {0})
    assert [point["lr"] for point in erm] == [point["lr"] for point in ours]
    assert ({p["rho"] for p in ours}, {p["batch_size"] for p in ours}) == ({0.05, 0.5}, {8, 9})
    by_decade = [sum(10**e <= point["lr"] < 10 ** (e + 1) for point in ours[:60]) for e in (-5, -4, -3)]
    assert (sum(by_decade), min(by_decade) > 10) == (60, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (variant("a") + variant(" A", "ERM"), "Two variants .* named 'A'"),
        ('algorithms = ["ERM"]\n' + variant("erm"), "Two variants"),
        (variant(""), "1 to 100 characters"),
        (variant("a\\nb"), "on one line"),
        (variant("a\u200db"), "no invisible ones"),
        (variant("\u00e9") + variant("e\u0301", "ERM"), "Two variants .* named '\u00e9'"),
        (variant("a", more="rho = 1"), "In variant 1 .* Unknown key 'rho'"),
        ('[[variant]]\nname = "a"', "has no algorithm"),
        ('[variant]\nname = "a"', "double brackets"),
        (variant("a", more="grid = { rho = [] }"), "variant.0.grid.rho"),
        ("search = { lr = { log = [0.1, 0.1] } }", "is empty"),
        ("search = { lr = { uniform = [0.1, 0.01] } }", "is empty"),
        ("search = { lr = { choice = [] } }", "is empty"),
        ("search = { lr = { log = [-5, -2] } }", "not exponents"),
        ("search = { lr = { log = [1] } }", "two numbers"),
        ("search = { lr = [1, 2] }", "Write { log"),
        ("search = { lr = { unifrom = [1, 2] } }", "Did you mean 'uniform'"),
        ("search = { rho = { uniform = [-1, 1] } }", "rho is -1"),
        ("search = { rh0 = { uniform = [0, 1] } }", "Did you mean 'rho'"),
        ("search = { lr = { choice = [1] } }\nhparams = { lr = 1 }", "both in the search and in hparams"),
        ("n_fresh_trials = 2\nn_trials = 2", "the search takes one trial"),
    ],
)
def test_mistakes(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        jobs_in(tmp_path, text)


@pytest.mark.parametrize("own_ranges", [True, False])
def test_the_winner_alone_runs_on_fresh_trials_and_is_all_that_a_report_counts(
    asgdro, launch, tmp_path, own_ranges
):
    dataset = 'datasets = "ColoredDigits"' if own_ranges else 'datasets = "DebugDigits"\ntest_envs = [1]'
    text = (
        f"{dataset}\nsteps = 12\nn_hparams = 3\nn_fresh_trials = 2\nn_hparams_from = {int(not own_ranges)}\n"
    )
    text += "search = { lr = { log = [1e-4, 1e-1] } }\n" * own_ranges + variant("mine")
    assert "2 fresh trials wait" in launch(text, LISTING).err
    count, runs = 4 + own_ranges, tmp_path / "runs"
    assert launch(text).out == launch(text).out == f"{count} jobs: {count} done\n"

    def best(run):
        return max(sum(record[key] for key in record["selection_keys"]) for record in read_records(run))

    winner = max(runs.glob("*trial0"), key=lambda run: (best(run), run.name))
    fresh = [read_records(run)[0] for run in runs.glob("*trial[12]")]
    assert [record["hparams"] for record in fresh] == [read_records(winner)[0]["hparams"]] * 2
    printed = asgdro("report", runs, "--format", "json", "--details")
    assert {tuple(pick["trial_seed"] for pick in row["selected"]) for row in json.loads(printed.out)} == {
        (1, 2)
    }
    assert printed.err == ""
    if own_ranges:
        plain = text.replace(variant("mine"), "")
        for ranges in ("[1e-2, 1e-1]", "[1e-7, 1e-6]"):
            launch(plain.replace("[1e-4, 1e-1]", ranges), "--n_hparams", 1, "--n_fresh_trials", 1)
        rows = json.loads(asgdro("report", runs, "--format", "json", "--details").out)
        assert all(row["selected"][0]["hparams"]["lr"] < 1e-5 for row in rows if row["variant"] == "ASGDRO")


@pytest.mark.parametrize("typed", ["\u00e9", "e\u0301"])
@pytest.mark.parametrize("named", ["\u00e9", "e\u0301"])
def test_flags_find_a_variant_however_its_accent_is_composed(asgdro, tmp_path, named, typed):
    jobs = jobs_in(tmp_path, "n_hparams = 1\n" + variant(named) + variant("b"), algorithms=[typed])
    assert {job.variant for job in jobs} == {"\u00e9"}
    flags = ["--dataset", "ColoredDigits", "--steps", 1, "--variant", named]
    asgdro("train", *flags, "--output_dir", tmp_path / "runs" / "a")
    rows = json.loads(asgdro("report", tmp_path / "runs", "--against", typed, "--format", "json").out)
    assert {row["variant"] for row in rows} == {named}
