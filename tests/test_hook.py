"""The hook's own logic, on stand-in modules."""

import textwrap

import pytest

from tests.support import forked, python

STAND_INS = {
    "algorithms": """
        import torch
        ALGORITHMS = ["ERM", "ASAM"]
        class Algorithm(torch.nn.Module): pass
        class ERM(Algorithm): pass
        class ASAM(Algorithm): origin = "fork"
    """,
    "hparams_registry": """
        def _hparams(algorithm, dataset, random_seed):
            return {"lr": (1, 2)}
    """,
    "networks": """
        def Featurizer(input_shape, hparams):
            return "the fork's " + hparams["backbone"]
    """,
    "lib/fast_data_loader": "",
}
HAS_RHO = "from domainbed import hparams_registry as r; print('rho' in r._hparams('ASGDRO', 'PACS', 0))"


@pytest.fixture
def fork(tmp_path):
    (tmp_path / "domainbed" / "lib").mkdir(parents=True)
    for name, source in {"__init__": "", "lib/__init__": "", **STAND_INS}.items():
        (tmp_path / "domainbed" / f"{name}.py").write_text(textwrap.dedent(source))
    return tmp_path


def test_start_up_loads_nothing_and_the_package_only_the_hook():
    listing = "import sys; print(*sys.modules)"
    at_start = set(python("-c", listing).stdout.split())
    assert not [name for name in at_start if name.startswith("asgdro")]
    imported = set(python("-c", f"import asgdro_plugin; {listing}").stdout.split())
    assert imported - at_start == {"asgdro_plugin", "asgdro_plugin.hook"}


@pytest.mark.parametrize(
    "arguments", [["--help"], ["train", "--help"], ["demo", "--help"], ["sweep", "launch", "--help"]]
)
def test_help_does_not_load_torch(arguments):
    finished = python("-X", "importtime", "-m", "asgdro_plugin", *arguments)
    assert "usage: asgdro" in finished.stdout
    assert "| asgdro_plugin.cli.main" in finished.stderr
    assert " torch" not in finished.stderr


@pytest.mark.parametrize(("value", "expected"), [("", "True"), ("0", "True"), ("1", "False")])
def test_the_hook_can_be_disabled(fork, value, expected):
    assert forked("-c", HAS_RHO, cwd=fork, ASGDRO_DISABLE=value).stdout.strip() == expected


@pytest.mark.parametrize("first", ["pass", "import domainbed.hparams_registry"])
def test_register_works_before_and_after_the_import_and_only_once(fork, first):
    code = f"{first}; import asgdro_plugin as a; a.register(); a.register(); {HAS_RHO}; a.register()"
    code += "; print(hasattr(r._hparams.__wrapped__, '__wrapped__'), type(r.__loader__).__name__)"
    assert forked("-c", code, cwd=fork, ASGDRO_DISABLE=1).stdout.split() == [
        "True",
        "False",
        "SourceFileLoader",
    ]


def test_a_forks_own_names_win(fork):
    code = """
        from domainbed import algorithms as a, hparams_registry as r, networks as n
        print(a.ASAM.origin, a.ALGORITHMS.count("ASAM"), issubclass(a.ASGDRO, a.Algorithm))
        print(*r._hparams("ASAM", "PACS", 0), n.Featurizer((3, 224, 224), {"backbone": "clip"}))
    """
    printed = forked("-c", textwrap.dedent(code), cwd=fork).stdout
    assert printed.splitlines() == ["fork 1 True", "lr the fork's clip"]


def test_what_a_fork_lacks_costs_one_warning(fork):
    code = f"import domainbed.lib.fast_data_loader, asgdro_plugin; asgdro_plugin.register(); {HAS_RHO}"
    finished = forked("-c", code, cwd=fork)
    assert finished.stderr.count("could not extend domainbed.lib.fast_data_loader") == 1
    assert finished.stdout.strip() == "True"


def test_a_missing_host_fails_as_it_would_without_us(fork):
    assert (
        "No module named 'domainbed.datasets'"
        in forked("-c", "import domainbed.datasets", cwd=fork, check=False).stderr
    )
