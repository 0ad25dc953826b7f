"""A second torch device for machines that have only a CPU. Importing this adds it for the rest of the process.

Its tensors lie in ordinary memory under another device's label, and the CPU's kernels compute on them. Like a GPU, it
refuses to mix its tensors with the CPU's, and ``traffic`` counts what would be slow on one. It cannot be compiled for.
"""

import ctypes
from collections import Counter
from contextlib import contextmanager

import torch as th
import torch._dynamo  # it inspects functions of torch at its import, so it comes before they are replaced
from torch._decomp import decomposition_table
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map_only

NAME = "second"
backend_registration._setup_privateuseone_for_python_backend(NAME)
DEVICE, HOST = th.device(NAME, 0), th.device("cpu")

#: "syncs" are the times that the host waits for a result, and "uploads" are the copies from the host.
traffic = Counter()
_missing_dtypes = set()
# The host must wait for these, since they return a Python value or a tensor whose shape depends on the data.
_WAITS = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2"}


@contextmanager
def without_float64():
    """Refuse float64 tensors on the device within the block, as Apple's MPS does."""
    _missing_dtypes.add(th.float64)
    try:
        yield
    finally:
        _missing_dtypes.clear()


# Two views of the same memory


class _DLTensor(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32))


_DL_EXTENSION_DEVICE = 12
_open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(_DLTensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _device_view(tensor):
    if tensor.dtype in _missing_dtypes:
        raise TypeError(f"The device has no {tensor.dtype}.")
    capsule = th.utils.dlpack.to_dlpack(tensor.detach())
    header = _open_capsule(capsule, b"dltensor").contents
    header.device_type, header.device_id = _DL_EXTENSION_DEVICE, DEVICE.index
    return th.from_dlpack(capsule)


def _host_view(tensor):
    if tensor.is_cpu:
        return tensor
    if tensor.numel() == 0:
        return th.empty(tensor.shape, dtype=tensor.dtype)
    memory = tensor.untyped_storage()
    alias = th._C._construct_storage_from_data_pointer(memory.data_ptr(), HOST, memory.nbytes())
    return th.empty(0, dtype=tensor.dtype).set_(alias, tensor.storage_offset(), tensor.shape, tensor.stride())


# The operators


def _copy(source, target, non_blocking=False):
    if source.device != target.device:
        traffic["uploads" if source.is_cpu else "syncs"] += 1
    _host_view(target).copy_(_host_view(source))
    return target


class _Operator:
    """Runs one of torch's operators on the device, through its kernel for the CPU."""

    def __init__(self, op):
        self.op, self.name, arguments = op, op.overloadpacket.__name__, op._schema.arguments
        self.names = [argument.name for argument in arguments]
        self.tensors = [argument.name for argument in arguments if str(argument.type) == "Tensor"]
        self.outputs = [argument.name for argument in arguments if argument.is_write]
        self.returns_outputs = any(result.alias_info for result in op._schema.returns)

    def check(self, arguments):
        """A GPU takes only indices and lone scalar inputs from the host."""
        for name, value in arguments.items():
            tensors = [x for x in tree_leaves(value) if isinstance(x, th.Tensor)]
            if name == "indices" and "index" in self.name:
                traffic["syncs"] += sum(x.dtype == th.bool and not x.is_cpu for x in tensors)
                traffic["uploads"] += sum(x.is_cpu for x in tensors)
            elif any(x.is_cpu and (x.dim() > 0 or x is not value or name in self.outputs) for x in tensors):
                raise RuntimeError(f"{self.op} got tensors on two devices: its argument {name!r} is on the CPU.")
        traffic["syncs"] += self.name in _WAITS

    def __call__(self, *args, **kwargs):
        if self.op.is_view or self.name == "set_":  # no data is touched
            return self.op.redispatch(th._C.DispatchKeySet(th._C.DispatchKey.CPU), *args, **kwargs)
        if self.name == "resize_" and args[0].numel() == 0:
            return args[0].set_(args[0].new_empty(args[1]))
        arguments = {**dict(zip(self.names, args, strict=False)), **kwargs}
        self.check(arguments)
        views = {k: HOST if k == "device" else tree_map_only(th.Tensor, _host_view, x) for k, x in arguments.items()}
        # The dispatcher hands over a scalar tensor as a number, which needs another overload.
        has_number = any(isinstance(arguments.get(name), int | float) for name in self.tensors)
        positional = [views[name] for name in self.names[: len(args)]]
        result = (self.op.overloadpacket if has_number else self.op)(*positional, **{k: views[k] for k in kwargs})
        if not self.returns_outputs:
            return tree_map_only(th.Tensor, _device_view, result)
        for name in self.outputs:
            if arguments[name].shape != views[name].shape:  # the kernel has allocated it
                arguments[name].set_(_device_view(views[name]))
        outputs = tuple(arguments[name] for name in self.outputs)
        return outputs if len(outputs) > 1 else outputs[0]


def _register_operators():
    library = th.library.Library("aten", "IMPL")
    library.impl("_copy_from", _copy, "PrivateUse1")
    library.impl("lstm.input", decomposition_table[th.ops.aten.lstm.input], "AutogradPrivateUse1")
    for qualified in th._C._dispatch_get_all_op_names():
        namespace, _, name = qualified.partition("::")
        has_kernel = th._C._dispatch_has_kernel_for_dispatch_key(qualified, "CPU")
        if namespace == "aten" and (has_kernel or name in ("convolution", "convolution_backward")):
            packet, _, overload = name.partition(".")
            op = getattr(getattr(th.ops.aten, packet), overload or "default")
            library.impl(name, _Operator(op), "PrivateUse1")
    return library


# What torch does in C++ for the devices that it knows


def _upload_storage(storage):
    return th.empty(0, dtype=th.uint8).set_(storage.cpu()).to(DEVICE).untyped_storage()


def _support_storages():
    """Let ``torch.load`` and ``deepcopy`` work, which would ask the device for an allocator."""
    clone = th.UntypedStorage.clone
    th.UntypedStorage.clone = lambda storage: (_upload_storage if storage.device == DEVICE else clone)(storage)
    th.serialization.register_package(
        0, lambda _: None, lambda storage, location: _upload_storage(storage) if location.startswith(NAME) else None
    )


def _support_moving_modules():
    """Let a parameter keep its identity when ``Module.to`` moves it, as it does between the CPU and a GPU."""
    data = th.Tensor.data

    def assign(tensor, value):
        if value.device == tensor.device:
            data.__set__(tensor, value)
            return
        gradient = tensor.grad
        th._C._swap_tensor_impl(tensor, value.detach().requires_grad_(tensor.requires_grad))
        if gradient is not None:
            tensor.grad = gradient.to(value.device)

    th.Tensor.data = property(data.__get__, assign)
    th._has_compatible_shallow_copy_type = lambda first, second: True


_LIBRARY = _register_operators()  # the operators last as long as this object
_support_storages()
_support_moving_modules()
th.autograd.set_multithreading_enabled(False)  # the device has no thread for the backward pass
