"""``asgdro train``"""

import re

from asgdro_plugin.progress import is_leading_process
from asgdro_plugin.records.scores import selected_record, shown
from asgdro_plugin.training.job import Job
from asgdro_plugin.training.plan import plan


def main(job: Job) -> None:
    checked = plan(job)

    from asgdro_plugin.training.loop import train

    best = selected_record(records := train(checked))
    if not is_leading_process():
        return
    if records[-1].get("pruned"):
        print(f"Pruned after step {records[-1]['step']}.")
    print(
        f"Selected step {best['step']}, on {' + '.join(best['selection_keys'])}. Accuracies (acc) are in "
        "percent:"
    )
    metrics = "|".join(map(re.escape, [*best.get("headline", ()), "acc", "worst_group_acc"]))
    keys = sorted(k for k in best if re.fullmatch(rf"(env\d+_[a-z]+|(id_)?val|(id_)?test)_({metrics})", k))
    held_out = tuple(f"env{i}_" for i in checked.job.test_envs or ())
    for key in keys:
        remark = "  held out" if key.startswith(held_out) else ""
        print(f"  {key:{max(map(len, keys))}}  {shown(key, best[key]):>6}{remark}")
