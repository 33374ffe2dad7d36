"""Two real processes on the gloo backend. Run as a module, this file is one of them."""

import copy
import datetime
import os
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from asgdro_plugin import ASGDRO, plugins
from asgdro_plugin.data.grouped import Task
from tests.algorithms.test_speed import WithNetwork
from tests.core.toy import cross_entropy_of, small_network
from tests.forking import Fork
from tests.support import ROOT

ROUTES = [{}, {"rho": 0}, {"perturbation": "per_group"}, {"micro_batch": 2, "max_grad_norm": 0.1}]
ROUTES += [{"perturbation": "momentum"}, {"ascent_fraction": 0.5}]
GROUPS = torch.tensor([1, 1, 1, 2, 2, 0, 0, 2, 2])  # Each rank lacks a group, and group 3 is on neither.


def build(model, options):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.1)
    return ASGDRO(model, optimizer, 4, **{"rho": 0.5, "eta": 0.5, **options})


def draw():
    return torch.randn(9, 3, dtype=torch.float64), torch.randint(2, (9,))


def state(robust):
    return copy.deepcopy([*robust.model.state_dict().values(), robust.group_weights])


def equals_one_process(rank, options):
    model = small_network()
    model.unused = nn.Parameter(torch.ones(2, dtype=torch.float64))
    alone, shared = build(copy.deepcopy(model), options), build(DistributedDataParallel(model), options)
    for boundary in (5, 5, 9):  # At last the second rank has no examples.
        x, y = draw()
        rows = slice(boundary, None) if rank else slice(boundary)
        expected = alone.step(cross_entropy_of(alone.model), x, y, groups=GROUPS)
        result = shared.step(cross_entropy_of(shared.model), x[rows], y[rows], groups=GROUPS[rows])
        torch.testing.assert_close(result.loss, expected.loss, atol=1e-10, rtol=0)
        torch.testing.assert_close(state(shared), state(alone), atol=1e-10, rtol=0)


def gradients_outside_the_optimiser_are_summed_too(rank, options):
    model, (x, y) = small_network(), draw()
    alone, rows = copy.deepcopy(model), slice(5, None) if rank else slice(5)
    for each, own in [(alone, slice(None)), (DistributedDataParallel(model), rows)]:
        optimizer = torch.optim.SGD([*each.parameters()][2:], lr=0.1)
        ASGDRO(each, optimizer, 4, **options).step(cross_entropy_of(each), x[own], y[own], groups=GROUPS[own])
    torch.testing.assert_close(model[0].weight.grad, alone[0].weight.grad, atol=1e-10, rtol=0)


def s6_ranks_agree_with_batch_norm(rank, options):
    robust = build(DistributedDataParallel(small_network(batch_norm=True)), options)
    for _ in range(3):
        x, y = draw()
        robust.step(cross_entropy_of(robust.model), x[rank:8:2], y[rank:8:2], groups=[rank] * 4)
        states = [None, None]
        dist.all_gather_object(states, state(robust))
        torch.testing.assert_close(*states, atol=0, rtol=0)


def a_fault_on_one_rank_stops_both(rank, options):
    robust = build(DistributedDataParallel(small_network()), options)
    losses, before = cross_entropy_of(robust.model), state(robust)
    assert robust.step(lambda *b: losses(*b) * (torch.nan if rank else 1), *draw(), groups=GROUPS).skipped
    with pytest.raises(ZeroDivisionError if rank else RuntimeError):
        robust.step(lambda *b: losses(*b) * (1 / (1 - rank)), *draw(), groups=GROUPS)
    with pytest.raises(ValueError if rank else RuntimeError):
        robust.step(losses, *draw(), groups=GROUPS + 9 * rank)
    torch.testing.assert_close(state(robust), before, atol=0, rtol=0)
    assert not robust.step(losses, *draw(), groups=GROUPS).skipped


def ranks_agree_on_the_weight_average(rank):
    task = Task((3,), ("a", "b"), ("x",), None)
    host = WithNetwork(lambda: small_network(batch_norm=True))
    method = plugins.ASGDRO(weight_average=True).build(task, host)
    method.distribute()
    for _ in range(3):
        x, y = draw()
        method.update(x[rank:8:2], y[rank:8:2], torch.zeros(4, dtype=torch.long))
    states = [None, None]
    dist.all_gather_object(states, method.evaluated_network.state_dict())
    torch.testing.assert_close(*states, atol=0, rtol=0)
    assert method.evaluated_network is not method.network


CHECKS = [equals_one_process, s6_ranks_agree_with_batch_norm, a_fault_on_one_rank_stops_both]
CHECKS += [gradients_outside_the_optimiser_are_summed_too]


def test_two_processes_agree_on_every_route(tmp_path):
    command = ["-m", "tests.core.test_distributed", (tmp_path / "meeting").as_uri()]
    ranks = [Fork([*command, rank], ROOT, dict(os.environ)) for rank in "01"]
    outputs = [process.communicate(timeout=240)[0] for process in ranks]
    assert [output.count("passed") for output in outputs] == [len(CHECKS) * len(ROUTES) + 1] * 2


if __name__ == "__main__":
    this_rank = int(sys.argv[2])
    dist.init_process_group("gloo", sys.argv[1], datetime.timedelta(seconds=90), world_size=2, rank=this_rank)
    for check in CHECKS:
        for route in ROUTES:
            torch.manual_seed(0)
            check(this_rank, route)
            print("passed", check.__name__, route, flush=True)
    ranks_agree_on_the_weight_average(this_rank)
    print("passed", flush=True)
    dist.barrier()  # As in training/processes.py
    dist.destroy_process_group()
