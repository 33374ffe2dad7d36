"""The method of every algorithm that trains one network from inputs to outputs."""

from functools import partial
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from asgdro_plugin.core.step import StepResult
from asgdro_plugin.data.grouped import Inputs, Task
from asgdro_plugin.errors import UserError
from asgdro_plugin.methods.averaging import WeightAverage
from asgdro_plugin.methods.host import Host
from asgdro_plugin.methods.method import Trained
from asgdro_plugin.methods.stepping import Stepping
from asgdro_plugin.models.batch_norm_paths import normalising_apart
from asgdro_plugin.models.fast_paths import FastPaths, compiled_call
from asgdro_plugin.models.networks import batch_norms


class Hooks(Protocol):
    def losses(self, method: "Classifier", outputs: Tensor, targets: Tensor) -> Tensor: ...
    def learn(self, method: "Classifier", inputs: Inputs, targets: Tensor, groups: Tensor) -> StepResult: ...


class Classifier(Trained):
    def __init__(
        self, task: Task, settings: Stepping, host: Host, network: nn.Module, hooks: Hooks, *, compiles: bool
    ) -> None:
        super().__init__(task, settings, host, network)
        self._hooks, self._compiles, self._is_distributed = hooks, compiles, False
        self._batch_norms = batch_norms(network)
        self._fast = FastPaths.of(network, task.input_shape) if settings.fast_paths else FastPaths()
        self.weight_average: WeightAverage | None = None

    @property
    def evaluated_network(self) -> nn.Module:
        averaged = None if self.weight_average is None else self.weight_average.network
        return self.network if averaged is None else averaged

    def forward(self, inputs: Inputs) -> Tensor:
        return self._fast.call(self.network if self.training else self.evaluated_network, inputs)

    def _training_call(self, inputs: Inputs) -> Tensor:
        if self._compiles:
            return compiled_call(self.network, self._fast.laid_out(inputs))
        return self._fast.call(self.network, inputs)

    def distribute(self) -> None:
        # The step does its own reductions, so the wrapper only tells it whom with, and is never called.
        self.robust.share_with(DistributedDataParallel(self.network))
        self._is_distributed = True

    def update(self, inputs: Inputs, targets: Tensor, groups: Tensor) -> StepResult:
        result = self._hooks.learn(self, inputs, targets, groups)
        if not isinstance(result, StepResult):
            raise UserError("The algorithm's `learn` must return what method.take_step returns.")
        if self.weight_average is not None and not result.skipped:
            self._average(self.weight_average, inputs, groups)
        return result

    def step_on_losses(self, inputs: Inputs, targets: Tensor, groups: Tensor) -> StepResult:
        def losses(rows: Tensor, inputs: Inputs, targets: Tensor, groups: Tensor) -> Tensor:
            outputs = self.host.outputs(partial(self.training_outputs, groups=groups), inputs, rows)
            return self._hooks.losses(self, outputs, targets)

        return self.take_step(losses, torch.arange(len(groups)), inputs, targets, groups, groups=groups)

    def mixed_outputs(self, inputs: Inputs, rows: Tensor, partners: Tensor, shares: Tensor) -> Tensor:
        """Rows are mixed with their partners: a tensor as it is, and tokens as the head's features."""

        def mix(first: Tensor, second: Tensor) -> Tensor:
            return torch.lerp(second, first, shares.to(first).view(-1, *[1] * (first.ndim - 1)))

        if isinstance(inputs, Tensor):
            return self._training_call(mix(inputs[rows], inputs[partners]))
        needed, (own, other) = torch.stack([rows, partners]).unique(return_inverse=True)
        head: Any = self.network.head
        with head.register_forward_pre_hook(lambda _, given: mix(given[0][own], given[0][other])):
            # Not compiled: a compiled network would not notice that the hook is new.
            outputs: Tensor = self.network({name: tokens[needed] for name, tokens in inputs.items()})
        return outputs

    def measured_losses(self, inputs: Inputs, targets: Tensor) -> Tensor:
        return self._hooks.losses(self, self(inputs), targets)

    def as_evaluated(self) -> nn.Module:
        if self.weight_average is not None:
            self.network.load_state_dict(self.evaluated_network.state_dict())
            self.weight_average = None
        return self

    def _average(self, average: WeightAverage, inputs: Inputs, groups: Tensor) -> None:
        sizes = self._sizes_of_calls(groups)
        batches = inputs.split(sizes) if len(sizes) > 1 else [inputs]
        average.follow(self.network, [partial(self._fast.call, images=batch) for batch in batches])
        if self._is_distributed:  # Each process has seen its own examples, but all must score one model.
            for layer in batch_norms(average):
                for statistic in layer.buffers():
                    dist.broadcast(statistic, 0)

    def training_outputs(self, inputs: Inputs, groups: Tensor) -> Tensor:
        sizes = self._sizes_of_calls(groups)
        if len(sizes) == 1:
            return self._training_call(inputs)
        if self._compiles or not self._fast.splits_batch_norm:
            return torch.cat([self._training_call(domain) for domain in inputs.split(sizes)])
        with normalising_apart(self._live_batch_norms(), sizes):
            return self._training_call(inputs)

    def _sizes_of_calls(self, groups: Tensor) -> list[int]:
        """DomainBed's GroupDRO calls the network once per domain. Only live batch norm can tell."""
        if not (self.weighted_groups and self.task.groups_are_domains and self._live_batch_norms()):
            return [len(groups)]
        sizes: list[int] = groups.unique_consecutive(return_counts=True)[1].tolist()
        return sizes

    def _live_batch_norms(self) -> list[nn.Module]:
        return [layer for layer in self._batch_norms if layer.training or layer.running_mean is None]
