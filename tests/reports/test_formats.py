import csv
import io
import json
import re
from html.parser import HTMLParser
from importlib import import_module

import pytest
from markdown_it import MarkdownIt

from tests.reports.synthetic import domain_record, split_record, write_run, write_sweep

NAME = "=<b>a & b_c_ 50% | \"d\" 'e' $x$ *f* \\g"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.texts, self.tags, self.sources = [], set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.fixture
def report(asgdro, tmp_path):
    record = {**split_record(0.5, 0.25), "test_group_accs": {NAME: 0.25}}
    record |= {"group_weights": [0.4, 0.6], "group_names": [NAME, "_other"]}
    write_run(tmp_path / "run", [record] * 2, algorithm=NAME, dataset=NAME)
    write_run(tmp_path / "<i>stopped", [record], done=False)
    return lambda name: asgdro("report", tmp_path, "--format", name, "--details").out


def test_html_is_self_contained_and_keeps_names_as_text(report):
    page = Page(report("html"))
    assert NAME in page.texts
    assert any("<i>stopped is unfinished" in text for text in page.texts)
    assert not page.tags & {"b", "i", "script", "link"}
    assert [source[:5] for source in page.sources] == ["data:"] * 3


def test_markdown(report):
    page = Page(MarkdownIt("commonmark").enable("table").render(report("markdown")))
    assert [text for text in page.texts if text][5:8] == [NAME, "90.0", "25.0"]
    assert not page.tags & {"b", "i", "em"}


def test_latex(report):
    escaped = (
        r"=\textless{}b\textgreater{}a \& b\_c\_ 50\% \textbar{} \texttt{\char34}d\texttt{\char34} 'e' \$x\$"
    )
    assert escaped + r" {*}f{*} \textbackslash{}g & 90.0 & 25.0 & unknown \\" in report("latex").splitlines()


def test_latex_has_labels_and_the_best_in_bold_and_no_row_meets_itself(asgdro, tmp_path):
    for name, worst in {"ERM": 0.25, "ASGDRO": 0.5, "GroupDRO": 0.5001}.items():
        for trial in range(2):
            record = split_record(0.5, worst) | {"test_acc": 0.95 - worst / 2}
            write_run(tmp_path / f"{name}{trial}", [record], algorithm=name, dataset="a_b", trial_seed=trial)
    text = asgdro("report", tmp_path, "--format", "latex", "--against", "ERM").out
    assert re.findall(r"\\label\{(.*)\}", text) == ["tab:a-b-validation", "tab:a-b-validation-over-trials"]
    rows = [line.split(" & ") for line in text.splitlines() if re.match("ERM|ASGDRO|GroupDRO", line)]
    bold = [(row[0], *(r"\textbf" in cell for cell in row[1:3])) for row in rows]
    assert bold[:3] == [("ERM", True, False), ("GroupDRO", False, True), ("ASGDRO", False, True)]
    assert bold[3:] == [("GroupDRO", False, False), ("ASGDRO", False, False)]
    assert rows[-1][1] == "$-$12.5 {[}$-$12.5, $-$12.5]"


@pytest.mark.parametrize("radii", [(0.2, 0.2), (0.2, 0.5)])
def test_one_rho_is_no_curve(asgdro, tmp_path, radii):
    for draw, rho in enumerate(radii):
        write_run(tmp_path / str(draw), [split_record(0.5, 0.5)], hparams={"rho": rho}, hparams_seed=draw)
    assert ("Sensitivity to rho" in asgdro("report", tmp_path, "--format", "html").out) == (0.5 in radii)


@pytest.mark.parametrize("n_records", [1, 2])
def test_group_weights_at_one_step_are_no_curve(asgdro, tmp_path, n_records):
    record = split_record(0.5, 0.5) | {"group_weights": [0.4, 0.6], "group_names": ["a", "b"]}
    write_run(tmp_path / "run", [record] * n_records)
    assert ("Group weights of" in asgdro("report", tmp_path, "--format", "html").out) == (n_records == 2)


def test_csv_cannot_become_a_formula(report):
    first, _ = csv.DictReader(io.StringIO(report("csv")))
    assert (first["algorithm"], first["mean"], first["stderr"]) == (f"'{NAME}", "90.0", "")


def test_table_and_json(report):
    assert f" {NAME} |" in report("table")
    assert json.loads(report("json"))[0]["algorithm"] == NAME


def test_details_name_the_checkpoint_of_the_selected_step(asgdro, tmp_path):
    def selected(folder):
        rows = json.loads(asgdro("report", tmp_path / folder, "--format", "json", "--details").out)
        return {
            row["selection"]: (row["selected"][0]["step"], row["selected"][0]["checkpoint"]) for row in rows
        }

    records = [domain_record(lambda *_, score=score: score) for score in (0.9, 0.5)]
    ours = [{**record, "selection_keys": ["env1_out_acc"]} for record in records]
    for folder, content, files in [
        ("ours", ours, ["selected.pt", "last.pt"]),
        ("hosts", records, ["model.pkl"]),
    ]:
        write_run(tmp_path / folder, content, test_envs=[0])
        for name in files:
            (tmp_path / folder / name).touch()
    assert selected("ours") == {
        "training_domain": (0, f"{tmp_path}/ours/selected.pt"),
        "oracle": (100, f"{tmp_path}/ours/last.pt"),
    }
    assert selected("hosts") == {"training_domain": (0, None), "oracle": (100, f"{tmp_path}/hosts/model.pkl")}


def test_leave_one_out_says_which_runs_it_lacks(asgdro, tmp_path):
    for envs in ([0], [0, 1]):
        write_run(tmp_path / str(envs), [domain_record(lambda *_: 0.5)], test_envs=envs)
    lack = "lacks 2 runs of ASGDRO, those that hold out A+P, A+S"
    assert lack in asgdro("report", tmp_path).out
    assert lack in asgdro("report", tmp_path, "--selection", "leave_one_out", status=2).err


@pytest.mark.host
def test_printed_tables_have_the_numbers_of_collect_results(host, asgdro, tmp_path, capsys):
    for seed, dataset in enumerate(("PACS", "VLCS")):
        write_sweep(tmp_path, seed, missing=0, dataset=dataset)
    collect = import_module("domainbed.scripts.collect_results")
    rules = {"training_domain": "IIDAccuracy", "leave_one_out": "LeaveOneOut", "oracle": "Oracle"}
    for rule, method in rules.items():
        records = host.reporting.load_records(str(tmp_path))
        collect.print_results_tables(
            records, getattr(host.model_selection, f"{method}SelectionMethod"), latex=False
        )
        theirs = [
            line.replace("+/-", "").split()
            for line in capsys.readouterr().out.splitlines()
            if line.startswith("ERM")
        ]
        table = asgdro("report", tmp_path, "--selection", rule).out.replace("±", "").replace("|", "")
        pacs, vlcs, averages = (line.split() for line in table.splitlines() if line.startswith(" ERM"))
        assert [vlcs[:-1], pacs[:-1], [averages[0], *averages[3:5], *averages[1:3], averages[5]]] == theirs
