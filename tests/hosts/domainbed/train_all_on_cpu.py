"""Runs the train_all.py of the fork given first, which insists on CUDA, with the other arguments."""

import sys
from pathlib import Path
from types import ModuleType

import torch

sys.path[0] = sys.argv.pop(1)
sys.modules.setdefault("clip", ModuleType("clip"))  # MIRO imports it, for backbones that no test uses.
torch.Tensor.cuda = torch.nn.Module.cuda = lambda self: self

from domainbed.lib import swa_utils  # noqa: E402

swa_utils.update_bn.__wrapped__.__defaults__ = ("cpu",)
__file__ = sys.modules["__main__"].__file__ = str(Path(sys.path[0], "train_all.py"))
exec(compile(Path(__file__).read_text(), __file__, "exec", optimize=1))  # Without its assert
