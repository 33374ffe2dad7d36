"""Two accelerators, ``standin:0`` and ``standin:1``, written in Python on PyTorch's PrivateUse1 back end.

They compute on the CPU, by a GPU's rules: their tensors mix neither with the CPU's nor with each other's,
NumPy cannot read them, and they have their own random state. A process cannot undo ``install``.
"""

from contextlib import contextmanager
from functools import partial
from types import ModuleType

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

NAME = "standin"
aten = torch.ops.aten
COPIES = (aten.copy_, aten._to_copy, aten._foreach_copy_)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
FACTORIES = ("empty.memory_format", "empty_strided", "arange", "arange.start", "arange.start_step", "eye")


class Backend(ModuleType):
    """What ``torch.cuda`` is to a GPU."""

    current, operations = 0, 0
    generator = torch.Generator()

    is_available = is_initialized = staticmethod(lambda: True)
    _is_in_bad_fork = staticmethod(lambda: False)
    device_count = staticmethod(lambda: 2)
    get_amp_supported_dtype = staticmethod(lambda: [torch.float16])

    def current_device(self):
        return self.current

    def set_device(self, device):
        self.current = placed(device).index

    def manual_seed_all(self, seed):
        self.generator.manual_seed(seed)

    def get_rng_state(self, device=None):
        return self.generator.get_state()

    def set_rng_state(self, state, device=None):
        self.generator.set_state(state)


backend = Backend(NAME)


def placed(device):
    if device.type == NAME and (device.index or 0) >= backend.device_count():
        raise RuntimeError("invalid device ordinal")
    return torch.device(NAME, backend.current) if (device.type, device.index) == (NAME, None) else device


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values, device):
        layout = {
            "strides": values.stride(),
            "storage_offset": values.storage_offset(),
            "dtype": values.dtype,
        }
        tensor = cls._make_wrapper_subclass(cls, values.shape, device=device, **layout)
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return compute(operation, *args, **(kwargs or {}))

    # With these two, Module.to keeps each parameter's identity, as it does for a GPU.
    def __tensor_flatten__(self):
        return ["held"], self.device

    @staticmethod
    def __tensor_unflatten__(inner, device, size, stride):
        return OnDevice(inner["held"], device)

    def new_tensor(self, data, **options):  # PyTorch's own would ask C++ for the device's number.
        return torch.tensor(data, **{"dtype": self.dtype, "device": self.device, **options})

    def tolist(self):
        return self.held.tolist()

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)

    def __repr__(self):
        return f"{self.held} on {self.device}"


def compute(operation, *args, **kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
    if operation.overloadpacket not in COPIES:
        refuse_mixing(operation, [args[0], *args[2:3]] if operation.overloadpacket in INDEXING else tensors)
    device = placed(kwargs.get("device") or next(t.device for t in tensors if isinstance(t, OnDevice)))
    own_args, own_kwargs = tree_map(lambda x: x.held if isinstance(x, OnDevice) else x, (args, kwargs))
    if "device" in kwargs:
        own_kwargs["device"] = "cpu"
    backend.operations += 1
    with own_random_state(torch.Tag.nondeterministic_seeded in operation.tags):
        results = operation(*own_args, **own_kwargs)
    if device.type == "cpu" or results is None:
        return results
    if operation is aten.copy_.default:
        return args[0]
    results = tree_map(lambda x: OnDevice(x, device) if torch.is_tensor(x) else x, results)
    return return_and_correct_aliasing(operation, args, kwargs, results)


def refuse_mixing(operation, tensors):
    """As on a GPU, indices and single numbers may be on the CPU."""
    devices = {str(t.device) for t in tensors if t.ndim or not t.is_cpu}
    if len(devices) > 1:
        raise RuntimeError(f"Expected all tensors on the same device, but {operation} got {sorted(devices)}")


@contextmanager
def own_random_state(draws):
    if not draws:
        yield
        return
    cpus = torch.get_rng_state()
    torch.set_rng_state(backend.get_rng_state())
    yield
    backend.set_rng_state(torch.get_rng_state())
    torch.set_rng_state(cpus)


def install():
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(NAME, backend)
    for name in ("backward", "grad"):  # Autograd has a thread for the first device only.
        setattr(
            torch.autograd,
            name,
            torch.autograd.set_multithreading_enabled(False)(getattr(torch.autograd, name)),
        )
    backend.kernels = torch.library.Library("aten", "IMPL")
    for name in FACTORIES:
        packet, _, overload = name.partition(".")
        operation = getattr(getattr(aten, packet), overload or "default")
        backend.kernels.impl(operation, partial(compute, operation), "PrivateUse1")
    backend.kernels.impl(
        "_copy_from", lambda source, to, _=False: compute(aten.copy_.default, to, source), "PrivateUse1"
    )
    backend.autocast = torch.library.Library("_", "IMPL")  # It casts nothing, but the loss scaler runs.
    backend.autocast.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
