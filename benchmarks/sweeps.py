"""Our launcher and report against DomainBed's, as whole commands, one after the other.

Run from the project's root, with the environment activated: python -m benchmarks.sweeps
"""

import tempfile
import time
from pathlib import Path

from tests.reports.synthetic import write_sweep
from tests.support import DOMAINBED_DIR, python

SMOKE = (
    "--datasets DebugDigits --algorithms ERM ASGDRO --single_test_envs --n_hparams 1 --n_trials 2 --steps 20"
)
SMOKE += " --command_launcher local --skip_confirmation --data_dir none"


def seconds(module, *arguments):
    started = time.perf_counter()
    python("-m", module, *arguments, cwd=DOMAINBED_DIR)
    return time.perf_counter() - started


def launchers(scratch):
    flags = ["launch", *SMOKE.split(), "--output_dir"]
    hosts = seconds("domainbed.scripts.sweep", *flags, scratch / "hosts")
    ours = seconds("asgdro_plugin", "sweep", *flags, scratch / "ours")
    assert [len(list(scratch.glob(f"{name}/*/done"))) for name in ("hosts", "ours")] == [12, 12]
    print(f"12 jobs: DomainBed {hosts:.1f} s, ours {ours:.1f} s, {hosts / ours:.1f}×")


def reports(scratch):
    for trials in (1, 10, 100):
        folder = scratch / str(trials)
        write_sweep(folder, 0, draws=2, trials=trials, steps=18, missing=0)
        hosts = seconds("domainbed.scripts.collect_results", "--input_dir", folder)
        ours = seconds("asgdro_plugin", "report", folder)
        print(f"{40 * trials} runs: collect_results {hosts:.1f} s, ours {ours:.2f} s, {hosts / ours:.1f}×")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        launchers(Path(folder))
        reports(Path(folder))
