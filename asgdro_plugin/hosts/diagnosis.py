"""Checks of the installation, made in fresh interpreters such as a host's jobs get."""

import json
import platform
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from shutil import which
from typing import Literal, NamedTuple

from asgdro_plugin import hook
from asgdro_plugin.algorithms.base.registration import ALGORITHMS, for_hosts
from asgdro_plugin.errors import UserError
from asgdro_plugin.hosts.checkouts import find_checkout, find_examples
from asgdro_plugin.registry import load_plugins
from asgdro_plugin.runs.versions import LIBRARIES, installed_version

OPTIONAL = {"submitit": "the Slurm launcher"}
REINSTALL = "Reinstall the package: run `pip install .` in its checkout."
TIMEOUT = 300  # Seconds

_HOOK_PROBE = """
import importlib.util, sys
importlib.util.find_spec("domainbed")
print("asgdro_plugin.hook" in sys.modules and sys.modules["asgdro_plugin.hook"].is_active())
"""
_DEVICE_PROBE = """
import torch, torchvision
gpus = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
print(', '.join(gpus) or ('mps' if torch.backends.mps.is_available() else 'cpu only'))
"""
_DOMAINBED_PROBE = """
import importlib.util, json
from domainbed import algorithms, datasets, hparams_registry, networks
from domainbed.lib import fast_data_loader
if importlib.util.find_spec("domainbed.trainer"):
    import domainbed.trainer
found = {**vars(algorithms), **vars(datasets), **vars(getattr(datasets, "datasets", datasets))}
print(json.dumps({name: hasattr(value, "_from_asgdro_plugin") for name, value in found.items()}))
"""
_WILDS_PROBE = """
import torch
from wilds.common.utils import avg_over_groups
print(avg_over_groups(torch.ones(1), torch.zeros(1, dtype=torch.long), 1)[0].item())
"""


class Finding(NamedTuple):
    status: Literal["ok", "absent", "PROBLEM"]
    subject: str
    detail: str
    remedy: str = ""


class _Answer(NamedTuple):
    output: str | None
    """The last line printed, or None if the probe failed."""
    errors: list[str]


def _probe(code: str, cwd: Path | None = None, python: str = sys.executable) -> _Answer:
    try:
        done = subprocess.run([python, "-c", code], cwd=cwd, capture_output=True, text=True, timeout=TIMEOUT)
    except (OSError, subprocess.TimeoutExpired) as error:
        return _Answer(None, [str(error)])
    output = None if done.returncode else done.stdout.strip().rpartition("\n")[2]
    return _Answer(output, done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])


def diagnose(domainbed_dir: Path | None = None) -> Iterator[Finding]:
    yield Finding("ok", "python", f"{platform.python_version()} at {sys.executable}")
    yield from _libraries()
    yield _device()
    yield _hook()
    yield from (Finding("PROBLEM", "plugin", failure) for failure in load_plugins())
    yield from _domainbed(domainbed_dir)
    yield from _wilds()


def _libraries() -> Iterator[Finding]:
    for name in (*LIBRARIES, *OPTIONAL):
        if version := installed_version(name):
            yield Finding("ok", name, version)
        elif name in OPTIONAL:
            yield Finding("absent", name, f"only for {OPTIONAL[name]}", f"Run `pip install {name}` for them.")
        else:
            yield Finding("PROBLEM", name, "not installed", REINSTALL)


def _device() -> Finding:
    answer = _probe(_DEVICE_PROBE)
    if answer.output is None:
        return Finding("PROBLEM", "device", answer.errors[-1], "Install torch and torchvision to match.")
    return Finding("ok", "device", answer.output)


def _hook() -> Finding:
    if hook.is_disabled():
        return Finding("PROBLEM", "start-up hook", "turned off", "Unset ASGDRO_DISABLE.")
    if _probe(_HOOK_PROBE).output != "True":
        remedy = f"{REINSTALL} Or call asgdro_plugin.register() in your own script."
        return Finding("PROBLEM", "start-up hook", "Python does not run it", remedy)
    return Finding("ok", "start-up hook", "runs")


def _domainbed(named: Path | None) -> Iterator[Finding]:
    checkout = find_checkout(named)
    remedy = "Name a checkout of facebookresearch/DomainBed with --domainbed_dir."
    if checkout is None:
        yield Finding("absent", "DomainBed", "no checkout found; `asgdro train` needs none", remedy)
    elif not (checkout / "domainbed").is_dir():
        yield Finding("PROBLEM", "DomainBed", f"{checkout} has no folder named domainbed", remedy)
    else:
        yield _domainbed_names(checkout)
        python = which("python")
        if python is None or (not hook.is_disabled() and _probe(_HOOK_PROBE, python=python).output != "True"):
            detail = f"its sweeps start `python` ({python or 'not on PATH'}), which lacks the plugin"
            yield Finding("absent", "DomainBed jobs", detail, "Activate this environment before a sweep.")


def _domainbed_names(checkout: Path) -> Finding:
    answer = _probe(_DOMAINBED_PROBE, cwd=checkout)
    if answer.output is None:
        detail = f"{checkout} cannot be imported: {answer.errors[-1]}"
        return Finding("PROBLEM", "DomainBed", detail, "Install what its error names into this environment.")
    wanted = [*for_hosts(ALGORITHMS.every()), "DebugDigits"]
    is_ours = json.loads(answer.output)
    missing = [name for name in wanted if name not in is_ours]
    warnings = [line for line in answer.errors if line.startswith("asgdro: warning")]
    if missing or warnings:
        detail = " ".join([f"{checkout} lacks: {', '.join(missing) or 'part of the plugin'}.", *warnings])
        return Finding("PROBLEM", "DomainBed", detail, "See the hook above; a fork may differ too much.")
    own = ", ".join(name for name in wanted if not is_ours[name]) or "none"
    return Finding("ok", "DomainBed", f"{checkout} sees {', '.join(wanted)}. Its own classes run for: {own}")


def _wilds() -> Iterator[Finding]:
    answer = _probe(_WILDS_PROBE)
    if answer.output is None:
        yield Finding("PROBLEM", "WILDS", f"group metrics fail: {answer.errors[-1]}", "See the hook above.")
    else:
        yield Finding("ok", "WILDS", "group metrics work")
    try:
        yield Finding("ok", "WILDS trainer", str(find_examples(None) / "run_expt.py"))
    except UserError:
        remedy = "Name a checkout of p-lambda/wilds with WILDS_DIR."
        yield Finding("absent", "WILDS trainer", "no checkout found; only run_expt needs one", remedy)
