import pytest
import torch

from tests.datasets.wilds.layouts import write_text_model


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    torch.manual_seed(0)
    write_text_model(folder := tmp_path_factory.mktemp("models") / "text")
    return folder
