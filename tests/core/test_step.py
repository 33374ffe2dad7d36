import copy
import io
import warnings
from collections import namedtuple

import pytest
import torch
from torch import nn

from asgdro_plugin import ASGDRO
from tests.core.toy import Toy, cross_entropy_of, near, robust_for, small_network, step
from tests.support import FIXTURES

ROUTES = [{}, {"perturbation": "per_group"}, {"micro_batch": 2}]
CHEAP = [{"perturbation": "momentum"}, {"ascent_fraction": 0.25}]


@pytest.mark.parametrize("second_name", ["b", "bias"])
def test_one_step_gives_the_worked_example(second_name):
    toy = Toy(second_name=second_name)
    result = step(robust_for(toy))
    assert toy.visited == [near(1, 2), near(1.3, 2.8)]
    assert toy.point == near(0.61, 1.72)
    assert result.loss.item() == pytest.approx(6.455, abs=1e-4)
    assert not result.loss.requires_grad


def test_rho_zero_makes_one_pass():
    toy = Toy()
    step(robust_for(toy, rho=0))
    assert (len(toy.visited), toy.point) == (1, near(0.7, 1.8))


def feed(robust, values):
    robust.step(lambda x: robust.model(x)[:, 0] ** 2, torch.tensor(values)[:, None], groups=[0] * 4)


@pytest.mark.parametrize("rho", [0, 0.5])
def test_running_statistics_change_once(rho):
    norm = nn.BatchNorm1d(1)
    feed(robust_for(norm, rho=rho), [1.0, 2, 3, 6])
    assert (norm.running_mean.item(), norm.num_batches_tracked.item()) == near(0.3, 1)


def test_a_cumulative_average_counts_each_step_once():
    robust = robust_for(nn.BatchNorm1d(1, momentum=None))
    feed(robust, [1.0, 2, 3, 6])
    feed(robust, [3.0, 4, 5, 8])
    assert robust.model.running_mean.item() == pytest.approx(4.0)


def test_layer_in_eval_mode_is_left_alone():
    norm = nn.BatchNorm1d(1).eval()
    feed(robust_for(norm), [1.0, 2, 3, 6])
    assert (norm.training, norm.running_mean.item(), norm.num_batches_tracked.item()) == (False, 0, 0)


def test_a_buffer_that_is_replaced_also_changes_once():
    toy = Toy()
    toy.register_buffer("calls", torch.zeros(()))
    toy.register_buffer("expanded", torch.zeros(1).expand(3))

    def losses(x):
        toy.calls = toy.calls + 1
        return toy(x)

    step(robust_for(toy), losses)
    assert toy.calls.item() == 1


def test_a_loss_scaler_changes_no_result():
    toy = Toy()
    step(robust_for(toy, scaler=torch.amp.GradScaler("cpu", init_scale=1024.0)))
    assert toy.point == near(0.61, 1.72)


def test_a_huge_loss_scale_does_not_overflow_the_norm():
    toy = Toy()
    step(robust_for(toy, scaler=torch.amp.GradScaler("cpu", init_scale=2.0**100)))
    assert toy.point == near(0.61, 1.72)


@pytest.mark.parametrize("options", ROUTES)
@pytest.mark.parametrize("bad_pass", [1, 2])
def test_overflow_halves_the_scale_once(bad_pass, options):
    toy, scaler = Toy(), torch.amp.GradScaler("cpu", init_scale=1024.0)
    robust = robust_for(toy, momentum=0.9, num_groups=2, scaler=scaler, **options)

    def losses(x):
        values = toy(x)
        if len(toy.visited) == bad_pass:
            values.register_hook(lambda gradient: gradient * torch.inf)
        return values

    assert step(robust, losses).skipped
    assert (toy.point, scaler.get_scale(), robust.group_weights.tolist()) == ((1, 2), 512, [0.5, 0.5])
    assert not robust.optimizer.state
    assert not step(robust).skipped


@pytest.mark.parametrize("scaled", [False, True])
def test_clipping_acts_on_the_unscaled_second_gradient(scaled):
    toy = Toy()
    step(robust_for(toy, max_grad_norm=1, scaler=torch.amp.GradScaler("cpu", 1024.0, enabled=scaled)))
    assert toy.point == near(0.9188, 1.9417)


def test_micro_batches_share_one_ascent():
    toy, sizes = Toy(), []

    def losses(is_first):
        sizes.append(len(is_first))
        return torch.where(is_first, 3 * toy.a**2, toy.b**2)

    robust_for(toy, micro_batch=1).step(losses, torch.tensor([True, False]), groups=[0, 0])
    assert (toy.point, sizes) == (near(0.61, 1.72), [1, 1, 1, 1])


def test_a_scheduler_sets_the_rate_without_a_warning():
    toy = Toy()
    robust = robust_for(toy)
    scheduler = torch.optim.lr_scheduler.LambdaLR(robust.optimizer, lambda count: min(count, 1))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        step(robust)
        scheduler.step()
        assert toy.point == (1, 2)
        step(robust)
    assert toy.point == near(0.61, 1.72)


def carry_over(old, new):
    for source, target in [(old.model, new.model), (old.optimizer, new.optimizer), (old, new)]:
        file = io.BytesIO()
        torch.save(source.state_dict(), file)
        file.seek(0)
        target.load_state_dict(torch.load(file, weights_only=True))


def test_momentum_survives_saving():
    old, new = robust_for(Toy(), momentum=0.9), robust_for(Toy(), momentum=0.9)
    step(old)
    carry_over(old, new)
    step(new)
    assert new.model.point == near(0.0437, 1.2155)


def network_with_adam(**options):
    model = small_network(batch_norm=True)
    return ASGDRO(model, torch.optim.Adam(model.parameters(), lr=0.1), 2, eta=0.5, **options)


def train(robust, losses=None):
    generator = torch.Generator().manual_seed(0)
    x, y = torch.randn(8, 3, generator=generator).double(), torch.randint(2, (8,), generator=generator)
    return robust.step(losses or cross_entropy_of(robust.model), x, y, groups=torch.arange(8) % 2)


def everything(robust):
    return copy.deepcopy(
        [robust.model.state_dict(), robust.optimizer.state_dict()["state"], robust.state_dict()]
    )


@pytest.mark.parametrize("options", [{}, *CHEAP])
def test_adam_and_group_weights_resume_bit_for_bit(options):
    old, new = network_with_adam(**options), network_with_adam(**options)
    train(old)
    carry_over(old, new)
    train(old)
    train(new)
    torch.testing.assert_close(everything(new), everything(old), atol=0, rtol=0)


def test_state_of_format_1_loads():
    robust = robust_for(Toy(), num_groups=3, group_sizes=[5, 5, 0])
    robust.load_state_dict(torch.load(FIXTURES / "format_1" / "step_state.pt", weights_only=True))
    assert tuple(robust.group_weights.tolist()) == near(0.4750, 0.5250, 0)


def test_frozen_and_unused_tensors_stay_and_a_shared_one_moves_once():
    toy = Toy()
    toy.frozen = nn.Parameter(torch.tensor(5.0), requires_grad=False)
    toy.frozen.grad = torch.tensor(1.0)
    toy.unused = nn.Parameter(torch.tensor(7.0))
    toy.twin = nn.Module()
    toy.twin.a = toy.a
    robust = robust_for(toy)
    step(robust)
    assert (*toy.point, toy.frozen.item(), toy.unused.item()) == near(0.61, 1.72, 5, 7)
    toy.requires_grad_(False)
    with pytest.raises(ValueError, match="nothing to train"):
        step(robust)


@pytest.mark.parametrize(("centre", "expected"), [(0, (0, 0)), (1, (0.3, 0.1))])
def test_a_zero_norm_gives_no_nan(centre, expected):
    toy = Toy(start=(0.0, 0.0), centre=centre)
    assert not step(robust_for(toy)).skipped
    assert toy.point == near(*expected)


@pytest.mark.parametrize("fault", [RuntimeError, KeyboardInterrupt, None])
def test_a_failed_second_pass_changes_nothing(fault):
    toy = Toy()
    robust = robust_for(toy)

    def losses(x):
        values = toy(x)
        if len(toy.visited) == 2 and fault:
            raise fault
        return values * (torch.nan if len(toy.visited) == 2 else 1)

    if fault:
        with pytest.raises(fault):
            step(robust, losses)
    else:
        assert step(robust, losses).skipped
    assert toy.point == (1, 2)
    step(robust)
    assert toy.point == near(0.61, 1.72)


@pytest.mark.parametrize("raises", [False, True])
@pytest.mark.parametrize(
    ("options", "calls"),
    [
        ({}, 2),
        ({"rho": 0}, 1),
        ({"perturbation": "per_group"}, 4),
        ({"micro_batch": 2}, 8),
        ({"ascent_fraction": 0.25}, 2),
        ({"perturbation": "momentum"}, 1),
        ({"perturbation": "momentum", "micro_batch": 2}, 4),
    ],
)
def test_a_fault_in_any_call_changes_nothing(options, calls, raises):
    robust = network_with_adam(**options)
    train(robust)
    before = everything(robust)
    for bad_call in range(calls):
        countdown = iter(range(bad_call, -calls, -1))

        def losses(x, y, countdown=countdown):
            values = cross_entropy_of(robust.model)(x, y)
            return values if next(countdown) else values + (1 / 0 if raises else torch.inf)

        if raises:
            with pytest.raises(ZeroDivisionError):
                train(robust, losses)
        else:
            assert train(robust, losses).skipped
        torch.testing.assert_close(everything(robust), before, atol=0, rtol=0)


@pytest.mark.parametrize("options", [{}, *CHEAP])
def test_a_fault_in_the_optimisers_first_step_changes_nothing(options):
    robust = network_with_adam(**options)
    before = everything(robust)
    robust.optimizer.register_step_post_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(robust)
    torch.testing.assert_close(everything(robust), before, atol=0, rtol=0)


def test_autocast_around_the_step_sees_the_perturbed_weights():
    torch.manual_seed(0)
    model, x, outputs = nn.Linear(3, 1), torch.randn(4, 3), []

    def losses(x):
        outputs.append(model(x))
        return outputs[-1][:, 0].float() ** 2

    with torch.autocast("cpu", torch.bfloat16):
        robust_for(model).step(losses, x, groups=[0] * 4)
    assert not torch.equal(*outputs)


def test_half_precision_weights_are_perturbed_in_float32():
    toy = Toy(start=(100.0, 200.0)).half()  # θ·g reaches 40,000, and θ²·g is far beyond float16.

    def losses(x):
        toy.visited.append(toy.point)
        return (1.5 * toy.a.float() ** 2 + 0.5 * toy.b.float() ** 2) * x

    assert not step(robust_for(toy), losses).skipped
    assert toy.visited[1] == (130, 280)


@pytest.mark.parametrize("options", ROUTES + CHEAP)
def test_sparse_gradients_give_the_dense_result(options):
    tables = []
    for sparse in (False, True):
        torch.manual_seed(0)
        table = nn.Embedding(5, 2, sparse=sparse)
        robust = robust_for(table, num_groups=2, max_grad_norm=0.5, **options)
        robust.step(lambda i, t=table: t(i).square().sum(1), torch.tensor([0, 1, 1, 3]), groups=[0, 1, 0, 1])
        tables.append(table.weight)
    torch.testing.assert_close(*tables)


def test_slices_keep_the_structure_of_the_batch():
    toy, seen = Toy(), []
    Pair = namedtuple("Pair", "left right")

    def losses(inputs, pair, texts, constant):
        seen.append((inputs["x"].tolist(), pair.right[0].tolist(), texts, constant))
        return toy(inputs["x"])

    x = torch.tensor([1.0, 2, 3])
    robust = robust_for(toy, num_groups=2, rho=0, micro_batch=2)
    robust.step(losses, {"x": x}, Pair(x, [-x]), ["a", "b", "c"], 7, groups=[0, 1, 0])
    assert seen == [([1, 3], [-1, -3], ["a", "c"], 7), ([2], [-2], ["b"], 7)]


def test_dropout_is_drawn_afresh_in_each_pass():
    torch.manual_seed(0)
    toy, masks = Toy(), []

    def losses(x):
        masks.append(nn.functional.dropout(x))
        return toy(masks[-1])

    robust_for(toy).step(losses, torch.ones(64), groups=[0] * 64)
    assert not torch.equal(*masks)


@pytest.mark.parametrize(("rho", "passes"), [(0, 1), (0.5, 2)])
def test_work_and_reads_from_the_device_do_not_grow_with_the_groups(rho, passes):
    def calls_made(num_groups):
        calls = []

        class Recorder(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                calls.append(getattr(function, "__name__", ""))
                return function(*args, **(kwargs or {}))

        model = nn.Linear(1, 1)
        robust = robust_for(model, num_groups=num_groups, rho=rho, max_grad_norm=1)
        x, groups = torch.ones(64, 1), torch.arange(64) % num_groups
        with Recorder():
            robust.step(lambda x: model(x)[:, 0], x, groups=groups)
        return calls

    calls = calls_made(2)
    assert calls == calls_made(4000)
    reads = [
        name for name in calls if name in ("item", "tolist", "__bool__", "__float__", "__int__", "nonzero")
    ]
    # `__bool__` judges ids that are on the CPU, and `item` reads ε's length only there.
    assert reads == ["__bool__", *["tolist", "item"] * (passes - 1), "tolist"]


@pytest.mark.gpu
def test_gpu_synchronises_once_per_pass():
    model = nn.Linear(3, 2).cuda()
    robust = robust_for(model, num_groups=2, scaler=torch.amp.GradScaler("cuda"), max_grad_norm=1)
    x, y = torch.randn(8, 3, device="cuda"), torch.arange(8, device="cuda") % 2
    robust.step(cross_entropy_of(model), x, y, groups=y)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            robust.step(cross_entropy_of(model), x, y, groups=y)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len([w for w in caught if "called a synchronizing" in str(w.message)]) <= 2
