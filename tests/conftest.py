import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # The tests run in parallel, and so do their subprocesses.

import importlib
import sys
from types import SimpleNamespace

import pytest
import torch

from tests.support import DOMAINBED_DIR, write_domains


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def domainbed_dir():
    if not (DOMAINBED_DIR / "domainbed").is_dir():
        reason = f"no DomainBed checkout at {DOMAINBED_DIR}; set DOMAINBED_DIR"
        (pytest.fail if "DOMAINBED_DIR" in os.environ else pytest.skip)(reason)
    return DOMAINBED_DIR


@pytest.fixture(scope="session")
def host(domainbed_dir):
    """The real DomainBed's modules, extended by the start-up hook."""
    sys.path.append(str(domainbed_dir))
    names = ["algorithms", "datasets", "hparams_registry", "networks", "model_selection"]
    names += ["lib.fast_data_loader", "lib.misc", "lib.reporting", "lib.query"]
    return SimpleNamespace(**{n.split(".")[-1]: importlib.import_module(f"domainbed.{n}") for n in names})


@pytest.fixture
def tiny_pacs(tmp_path):
    """A data folder that holds 40 small pictures in the layout of PACS."""
    write_domains(tmp_path / "data" / "PACS")
    return tmp_path / "data"


@pytest.fixture
def asgdro(capsys):
    """Runs the command in this process."""
    from asgdro_plugin.cli.main import main

    def call(*arguments, status=0):
        try:
            returned = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            returned = stop.code
        printed = capsys.readouterr()
        assert returned == status, printed.err
        assert "Traceback" not in printed.err
        return printed

    return call
