"""DFR (Kirichenko et al., 2023): ERM, and then the last layer is fitted anew on balanced validation data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from asgdro_plugin.algorithms.base.schedule import Schedule, Stage
from asgdro_plugin.algorithms.base.supervised import Supervised
from asgdro_plugin.config.distributions import power_of_ten
from asgdro_plugin.config.fields import hparam
from asgdro_plugin.data.grouped import GroupedData, Role, Task
from asgdro_plugin.errors import UserError

if TYPE_CHECKING:
    from asgdro_plugin.algorithms.methods.classifier import Classifier
    from asgdro_plugin.algorithms.methods.host import Host
    from asgdro_plugin.algorithms.methods.method import Method


class DFR(Supervised):
    """ERM, then a new last layer from balanced validation data (Kirichenko et al., 2023)."""

    dfr_c: PositiveFloat = hparam(power_of_ten(1.0, -2, 0), "The inverse strength of the L1 penalty")
    dfr_fits: PositiveInt = hparam(20, "The fits that are averaged")

    is_for_hosts, trains_on_validation = False, True

    def build(self, task: Task, host: Host | None = None) -> Classifier:
        from asgdro_plugin.algorithms.methods.classifier import last_layer_of

        if task.is_regression:
            raise UserError("DFR fits a logistic regression, and this data set has no classes. Use ASGDRO.")
        method = super().build(task, host)
        last_layer_of(method.network)  # A user's module may have none, which must show before it trains.
        return method

    def schedule(self, usual: Schedule) -> Schedule:
        """Any earlier model is ERM's."""
        return replace(super().schedule(usual), first_scored=usual.steps - 1)

    def data_for(self, data: GroupedData, seed: int) -> GroupedData:
        """Half of each validation group is fitted, and the other half is all that selection sees."""
        import torch

        from asgdro_plugin.data.examples import joined

        evaluation, taken = dict(data.evaluation), []
        for name, split in data.with_role(Role.VALIDATION).items():
            if data.every_group:  # Validation may have groups that training lacks.
                split = replace(split, groups=torch.from_numpy(data.every_group()[0][split.rows]))
            shuffled = np.random.default_rng(seed).permutation(len(split))
            order = shuffled[np.lexsort((split.targets.numpy()[shuffled], split.groups.numpy()[shuffled]))]
            evaluation[name] = evaluation[name].at(np.sort(order[::2]))
            taken.append(split.at(order[1::2]))
        fitted = joined(taken)
        if lacking := set(data.train.targets.tolist()) - set(fitted.targets.tolist()):
            raise UserError(
                f"DFR fits on half of the validation examples, and that half lacks the class "
                f"{data.task.class_names[min(lacking)]}. Give validation more of it."
            )
        return replace(data, evaluation=evaluation, set_aside=fitted)

    def stages(self, method: Method, data: GroupedData, schedule: Schedule, seed: int) -> Iterator[Stage]:
        from asgdro_plugin.algorithms.methods.refitting import refit_last_layer

        yield from super().stages(method, data, schedule, seed)
        assert data.set_aside is not None
        refit_last_layer(method, data.set_aside, self.dfr_c, self.dfr_fits, seed)
