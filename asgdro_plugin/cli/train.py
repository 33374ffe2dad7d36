"""``asgdro train``"""

from collections.abc import Sequence

from asgdro_plugin.cli.parsing import parse
from asgdro_plugin.training.job import Job


def main(program: str, arguments: Sequence[str]) -> None:
    job = parse(Job, program, arguments)

    from asgdro_plugin.training.plan import plan

    checked = plan(job)

    from asgdro_plugin.records.selection import selected_record
    from asgdro_plugin.training.loop import train

    best = selected_record(train(checked))
    print(f"Selected step {best['step']}, on {' + '.join(best['selection_keys'])}:")
    scores = {key: value for key, value in best.items() if "_acc" in key and isinstance(value, float)}
    held_out = tuple(f"env{i}_" for i in checked.job.test_envs or ())
    for key, value in sorted(scores.items()):
        print(
            f"  {key:{max(map(len, scores))}}  {100 * value:5.1f}" + "  held out" * key.startswith(held_out)
        )
