"""``asgdro train``"""

import re
from collections.abc import Sequence

from asgdro_plugin.cli.parsing import parse
from asgdro_plugin.progress import is_leading_process
from asgdro_plugin.records.metrics import shown
from asgdro_plugin.training.job import Job


def main(program: str, arguments: Sequence[str]) -> None:
    job = parse(Job, program, arguments)

    from asgdro_plugin.training.plan import plan

    checked = plan(job)

    from asgdro_plugin.records.selection import selected_record
    from asgdro_plugin.training.loop import train

    best = selected_record(train(checked))
    if not is_leading_process():
        return
    print(f"Selected step {best['step']}, on {' + '.join(best['selection_keys'])}:")
    metrics = "|".join(map(re.escape, [*best.get("headline", ()), "acc", "worst_group_acc"]))
    keys = sorted(
        key for key in best if re.fullmatch(rf"(env\d+_[a-z]+|(id_)?val|(id_)?test)_({metrics})", key)
    )
    held_out = tuple(f"env{i}_" for i in checked.job.test_envs or ())
    for key in keys:
        remark = "  held out" if key.startswith(held_out) else ""
        print(f"  {key:{max(map(len, keys))}}  {shown(key, best[key]):>6}{remark}")
