"""From Slurm options as users write them, in sbatch's spelling or submitit's, to submitit's parameters."""

import math
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from asgdro_plugin.errors import UserError, unknown_name

FURTHER = "additional_parameters"  # submitit hands these to sbatch unread.
SHORT = {"A": "account", "b": "begin", "C": "constraint", "c": "cpus_per_task", "D": "chdir"}
SHORT |= {"d": "dependency", "G": "gpus", "H": "hold", "J": "job_name", "L": "licenses", "M": "clusters"}
SHORT |= {"N": "nodes", "n": "ntasks", "p": "partition", "q": "qos", "t": "time", "w": "nodelist"}
SHORT |= {"x": "exclude", "a": "array", "e": "error", "o": "output"}
SBATCH_ONLY = """
    acctg_freq batch bb bbf begin chdir cluster_constraint container contiguous core_spec cores_per_socket
    cpu_freq deadline delay_boot distribution export export_file extra_node_info get_user_env gpu_bind
    gpu_freq gpus gpus_per_socket gres_flags hint hold kill_on_invalid_dep licenses mcs_label mem_bind mincpus
    network nice no_kill nodefile ntasks ntasks_per_core ntasks_per_gpu ntasks_per_socket overcommit
    oversubscribe prefer priority profile propagate requeue reservation sockets_per_node spread_job switches
    thread_spec threads_per_core time_min tmp use_min_nodes wait_all_nodes
"""
RESERVED = ("array", "clusters", "error", "no_requeue", "open_mode", "output", "signal", "wrap")
COUNTS = ("array_parallelism", "nodes", "ntasks_per_node", "signal_delay_s")  # submitit computes with them.
SWITCHES = ("stderr_to_stdout", "use_srun")
GPU_COUNTS = ("gpus", "gpus_per_node", "gpus_per_socket", "gpus_per_task", "num_gpus")


def in_standard_spelling(options: Mapping[str, Any], submitits: Collection[str]) -> dict[str, Any]:
    """One flat table. Of two spellings of an option the later wins, and ``additional_parameters`` last."""
    flat = {_standard(name): value for name, value in options.items()}
    further = flat.pop(FURTHER, None) or {}
    if not isinstance(further, Mapping):
        raise UserError(f'{FURTHER} is {further!r}. Give an object, such as {{"reservation": "ours"}}.')
    known = sorted({*submitits, *SBATCH_ONLY.split()})
    for name in flat:
        if name in RESERVED:
            raise UserError(f"The launcher needs Slurm's {name} as it is, to follow its jobs. Remove it.")
        if name not in known:
            raise unknown_name("Slurm option", name, known)
    return flat | {_standard(name): value for name, value in further.items()}


def _standard(name: str) -> str:
    name = name.lstrip("-").replace("-", "_")
    return SHORT.get(name, name)


def submitit_parameters(flat: Mapping[str, Any], submitits: Collection[str]) -> dict[str, Any]:
    """The keywords for submitit's ``update_parameters``. Options that it lacks go to sbatch unread."""
    given = {name: v for name, v in flat.items() if v is not None and (v is not False or name in SWITCHES)}
    given["time"] = minutes(flat["time"])  # submitit tells a time-out from a preemption by it.
    for name in given.keys() & COUNTS:
        if not str(given[name]).isdecimal():
            raise UserError(f"The Slurm option {name} is {given[name]!r}. Give a whole number.")
        given[name] = int(given[name])
    for name in given.keys() & {"setup", "teardown", "srun_args"}:
        given[name] = [given[name]] if isinstance(given[name], str) else given[name]
    further = {name: given.pop(name) for name in given.keys() - set(submitits)}
    if "open_mode" in further:  # It must replace submitit's own, which has this spelling.
        further["open-mode"] = further.pop("open_mode")
    return {**given, FURTHER: further}


def minutes(time: object) -> int:
    """A time limit in any of sbatch's formats, rounded up as Slurm does. 0 is no limit."""
    text = str(time).strip()
    if text.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return 0
    if re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", text):
        fields = re.split("[-:]", text)
        seconds_in = [86400, 3600, 60, 1]
        if "-" not in text:
            seconds_in = [3600, 60, 1] if len(fields) == 3 else [60, 1]
        return math.ceil(sum(int(field) * unit for field, unit in zip(fields, seconds_in, strict=False)) / 60)
    with suppress(OverflowError):
        if isinstance(time, float) and time >= 0:
            return math.ceil(time)
    raise UserError(
        f"The Slurm option time is {time!r}. Give minutes, or one of sbatch's forms: MM:SS, HH:MM:SS, "
        "D-HH, D-HH:MM or D-HH:MM:SS."
    )


def asks_for_gpus(flat: Mapping[str, Any]) -> bool | None:
    """Whether the options ask for a GPU, or None where they do not say."""
    requests = [str(flat[name] or 0) for name in GPU_COUNTS if name in flat]
    if "gres" in flat:
        resources = str(flat["gres"] or "none").split(",")
        requests += [
            each for each in resources if re.match(r"(gres[:/])?(gpu|mps|shard)\b|none$", each.lower())
        ]
    return any(each.lower().split(":")[-1] not in ("0", "none") for each in requests) if requests else None
