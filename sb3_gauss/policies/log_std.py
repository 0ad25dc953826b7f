"""``policy.log_std``: a tensor that can be read and written like SB3's parameter, for a std with bounds."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th

from sb3_gauss.networks.head import ActionHead, Constant

_Tensor: Any = th.Tensor
# Operations that concern the gradient are passed on to the head's parameter.
_CHANGES = (_Tensor.requires_grad.__set__, _Tensor.requires_grad_, _Tensor.register_hook, _Tensor.grad.__set__)
_QUERIES = (_Tensor.requires_grad.__get__, _Tensor.grad.__get__)
_COPIES = (_Tensor.numpy, _Tensor.__array__, _Tensor.__deepcopy__, _Tensor.__reduce_ex__)


def _whole(log_std: th.Tensor) -> th.Tensor:
    return log_std


class LogStd(th.Tensor):
    """A proxy for the log of a head's std. Each operation on it sees the current value, and a write changes the head.

    The head's own parameter is a raw value, whose meaning depends on the options, so it cannot serve as ``log_std``.
    """

    head: ActionHead
    read: Callable[[], th.Tensor]  # returns the whole log std, as a new tensor
    locate: Callable[[th.Tensor], th.Tensor]  # selects the part of it that this proxy stands for

    @staticmethod
    def of(head: ActionHead, read: Callable[[], th.Tensor], locate: Callable[..., th.Tensor] = _whole) -> "LogStd":
        """Return a proxy for ``locate(read())``."""
        proxy = locate(read()).detach().as_subclass(LogStd)
        proxy.head, proxy.read, proxy.locate = head, read, locate
        return proxy

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if isinstance(kwargs.get("out"), LogStd):
            out = kwargs.pop("out")
            return out.copy_(func(*args, **kwargs).detach())
        args = args or [kwargs.pop(next(iter(kwargs)))]  # torch.nn.init passes the tensor as a keyword argument
        rest, kwargs = [_plain(arg) for arg in args[1:]], {key: _plain(arg) for key, arg in kwargs.items()}
        if not isinstance(proxy := args[0], LogStd):
            return func(*map(_plain, args), **kwargs)
        if proxy.locate is _whole and (func in _CHANGES or (func in _QUERIES and proxy.head.source == "global")):
            parameter = _parameter(proxy.head)
            return proxy if (result := func(parameter, *rest, **kwargs)) is parameter else result

        whole = proxy.read()
        before, part = whole.detach().clone(), proxy.locate(whole)
        result = func(part.detach() if func in _COPIES else part, *rest, **kwargs)
        in_place = result is part and func.__name__.endswith("_")
        if not th.equal(whole, before) or (in_place and proxy.head.source != "global"):
            write_log_std(proxy.head, whole)
        if isinstance(result, np.ndarray):
            result.flags.writeable = False  # a write to the array would not reach the head
        if isinstance(result, th.Tensor) and result.untyped_storage().data_ptr() == whole.untyped_storage().data_ptr():
            locate = proxy.locate
            return proxy if in_place else LogStd.of(proxy.head, proxy.read, lambda x: func(locate(x), *rest, **kwargs))
        return result


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value.locate(value.read()) if isinstance(value, LogStd) else value


def _parameter(head: ActionHead) -> th.Tensor:
    if head.source != "global":
        raise ValueError(
            f"log_std cannot be changed with std_source={head.source!r}, where it is not a parameter. "
            "Use policy.set_std(...) to set the std, and std_bounds to limit it."
        )
    return head.spread_net.bias


def read_log_std(head: ActionHead, batch_std: th.Tensor) -> th.Tensor:
    """Return the log std per dimension. For a std that depends on the state, it is that of ``batch_std``."""
    if isinstance(head.spread_net, Constant):
        return head.std(head.spread_net.bias[: head.std_dim]).log()
    return batch_std.log()


@th.no_grad()
def write_log_std(head: ActionHead, log_std: th.Tensor) -> None:
    """Make a global std ``exp(log_std)``, as far as its bounds allow."""
    raw, std = _parameter(head), head.std
    if log_std.numel() not in (1, len(std.base)) or log_std.isnan().any():
        raise ValueError(f"log_std={log_std.tolist()} is not valid. Give {len(std.base)} numbers: one per dimension.")
    wanted = std.to_raw(log_std.to(raw).flatten().exp().clamp(std.low, std.high))
    if head.std_dim == 1 and not th.allclose(wanted, wanted[0]):
        raise ValueError("log_std differs between dimensions. Use covariance='diagonal' for that.")
    raw[: head.std_dim] = wanted[: head.std_dim]
