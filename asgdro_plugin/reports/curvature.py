"""What ``asgdro hessian`` measured, as tables. Its rows are those of ``--format json``."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from asgdro_plugin.errors import some_of
from asgdro_plugin.grouping import grouped
from asgdro_plugin.reports.results import standard_error
from asgdro_plugin.reports.tables import Table

Row = Mapping[str, Any]
POOLS = ("majority", "minority", "all")


def curvature_tables(rows: Sequence[Row]) -> list[Table]:
    by_file = grouped(rows, lambda row: row["checkpoint"])
    tables = [_of_one_model(of_file) for of_file in by_file.values()]
    return [*tables, _comparison(rows)] if len(by_file) > 1 else tables


def _of_one_model(rows: Sequence[Row]) -> Table:
    first = rows[0]
    model = first["algorithm"] + ("" if first["step"] is None else f" at step {first['step']}")
    data = f"{first['dataset']}'s {first['split']} split"
    title = f"Hessian eigenvalues of {model}, on {data}: {first['checkpoint']}"
    table = Table(title, ["Group", "Examples", "Loss", "Gradient norm", *_ranks(first)], [])
    for row in rows:
        name = row["group"] if row["kind"] == "group" else f"({row['kind']})"
        figures = map(_number, [row["loss"], row["gradient_norm"], *row["eigenvalues"]])
        table.rows.append([name, str(row["examples"]), *figures])
    return table


def _comparison(rows: Sequence[Row]) -> Table:
    pools = [pool for pool in POOLS if any(row["kind"] == pool for row in rows)]
    columns = [(rank, pool) for rank in range(len(rows[0]["eigenvalues"])) for pool in pools]
    body = []
    for title, of_title in grouped(rows, lambda row: row["title"]).items():
        runs = len({row["checkpoint"] for row in of_title})
        examples = " / ".join(_examples(of_title, pool) for pool in pools)
        means = (
            mean_and_error([r["eigenvalues"][rank] for r in of_title if r["kind"] == pool])
            for rank, pool in columns
        )
        body.append([title, str(runs), examples, *means])
    header = ["Algorithm", "Runs", "Examples", *(f"{_ranks(rows[0])[k]}, {pool}" for k, pool in columns)]
    datasets = " and ".join(dict.fromkeys(row["dataset"] for row in rows))
    return Table(f"Hessian eigenvalues on the {rows[0]['split']} split of {datasets}", header, body)


def _examples(rows: Sequence[Row], pool: str) -> str:
    return " or ".join(map(str, sorted({row["examples"] for row in rows if row["kind"] == pool}))) or "none"


def unlike_runs(rows: Sequence[Row]) -> str | None:
    """A warning, if the runs were not all measured on the same groups."""
    covered = grouped((row for row in rows if row["kind"] == "all"), lambda r: (r["dataset"], *r["members"]))
    if len(covered) == 1:
        return None
    parts = (f"{alike[0]['title']} on {key[0]}'s {some_of(key[1:])}" for key, alike in covered.items())
    return f"These runs were measured on different data, so do not compare them: {' | '.join(parts)}."


def _ranks(row: Row) -> list[str]:
    return [["Largest", "Second"][i] if i < 2 else f"No. {i + 1}" for i in range(len(row["eigenvalues"]))]


def mean_and_error(values: Sequence[float]) -> str:
    if not values:
        return "none"
    error = standard_error(values)
    return _number(float(np.mean(values))) + ("" if error is None else f" ± {_number(error, 2)}")


def _number(value: float, digits: int = 3) -> str:
    return f"{value:.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:#.{digits}g}"
