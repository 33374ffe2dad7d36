"""Runs of format 1 stored no schema. Their flags and their encoding tell it."""

from collections.abc import Mapping
from typing import Any

from asgdro_plugin.config.run_config import is_path


def with_schema(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """The checkpoint's task. Such a run split copies like any rows, and its labels were classes."""
    task, args = dict(checkpoint["task"]), checkpoint["args"]
    if "schema" in task or not is_path(args["dataset"]):
        return task
    schema: dict[str, Any] = {"keeps_copies_together": False, "left_out": None}
    if task.get("groups_are_domains"):
        return task | {"schema": schema}
    encoding = dict(task.get("encoding") or {})
    schema |= {
        "had_decimal_comma": encoding.pop("had_decimal_comma", False),
        "inputs": _inputs(args, task["preprocessing"], encoding),
        "labels": [args.get("label_column") or "label"],
        "groups": args.get("groupby") or [args.get("group_column") or "group"],
        "split": args.get("split_column") or "split",
    }
    return task | {"schema": schema, "encoding": encoding or None}


def _inputs(args: Mapping[str, Any], preprocessing: str, encoding: Mapping[str, Any]) -> dict[str, str]:
    if preprocessing != "vectors":
        column = {"text": "text", "tensors": "input"}.get(preprocessing, "path")
        return {args.get(f"{column}_column") or column: column}
    if args["dataset"].lower().endswith(".npz"):
        return {"features": "array"}
    return dict.fromkeys(encoding["numbers"], "number") | dict.fromkeys(encoding["categories"], "category")
