"""``asgdro train``"""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from asgdro_plugin.config.flags import Job
from asgdro_plugin.progress import is_leading_process
from asgdro_plugin.runs.plan import plan
from asgdro_plugin.training.records import headline_keys, is_of_domain, metric_in
from asgdro_plugin.training.selection import selected_record


@contextmanager
def _importing_quickly() -> Iterator[None]:
    """torch makes a million objects that last. Collections would visit them again and again, and at exit."""
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def main(job: Job) -> None:
    """Train one model. Running the same command again resumes it.

    Examples:
        asgdro train --dataset photos.csv --output_dir runs/photos
        asgdro train --dataset ColoredDigits --hparams '{"rho": 0.5}' --output_dir runs/digits
        asgdro train --dataset PACS --data_dir data --test_envs 3 --output_dir runs/sketch
    """
    checked = plan(job)

    with _importing_quickly():
        from asgdro_plugin.runs.runner import train

    records = train(checked)
    best = selected_record(records)
    if not is_leading_process():
        return
    if records[-1].get("pruned"):
        print(f"Pruned after step {records[-1]['step']}.")
    keys = headline_keys(best)
    are_errors = all(key.endswith("rmse") for key in keys)
    unit = (
        "Root mean squared errors (rmse) are in the label's unit"
        if are_errors
        else "Accuracies (acc) are in percent"
    )
    print(f"Selected step {best['step']}, on {' + '.join(best['selection_keys'])}. {unit}:")
    for key in keys:
        remark = "  held out" if any(is_of_domain(key, i) for i in checked.config.test_envs) else ""
        print(f"  {key:{max(map(len, keys))}}  {metric_in(key).shown(best[key]):>6}{remark}")
