"""A stand-in for a tensor on an accelerator, for machines that have none."""

import contextlib
import warnings

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

_READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__array__", "nonzero", "equal"}
_INDEXING = ("__getitem__", "__setitem__")


def _index_waits(index):
    """A mask or a single number is read from the device, and an array on the host is first sent to it."""
    if isinstance(index, OnDevice):
        return index.dtype is torch.bool or not index.ndim
    return isinstance(index, list | np.ndarray | torch.Tensor)


class OnDevice(torch.Tensor):
    """It says that it is on a GPU, and notes the bytes of everything that would have waited for one.

    As on a GPU, only a copy may mix it with the tensors of another device.
    """

    transfers = []  # noqa: RUF012
    is_cpu = property(lambda self: False)
    device = property(lambda self: torch.device("cuda:0"))

    def cpu(self):
        OnDevice.transfers.append(self.numel() * self.element_size())
        return self.as_subclass(torch.Tensor).clone()

    def numpy(self, force=False):
        if not force:
            raise TypeError("not on the host")
        return self.detach().cpu().numpy()

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name in _READS:
            OnDevice.transfers.append(args[0].as_subclass(torch.Tensor).nbytes)
        elif name in _INDEXING:
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            OnDevice.transfers += [0 for index in indices if _index_waits(index)]
        elif "copy" not in name and not name.startswith(("__get__", "_nested")):
            tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
            if len({x.device for x in tensors if isinstance(x, OnDevice) or x.ndim}) > 1:
                raise RuntimeError(f"{name} expected all tensors to be on the same device")
        return super().__torch_function__(function, types, args, kwargs or {})


class StandIn:
    def __call__(self, x):
        return torch.as_tensor(x).as_subclass(OnDevice)

    @contextlib.contextmanager
    def waits(self):
        """Gives a list, with an item for each wait for the device once the block has ended."""
        OnDevice.transfers = []
        yield OnDevice.transfers
        OnDevice.transfers = []


class Cuda:
    def __call__(self, x):
        return torch.as_tensor(x).cuda()

    @contextlib.contextmanager
    def waits(self):
        found = []
        torch.cuda.set_sync_debug_mode("warn")
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.filterwarnings("always", "called a synchronizing")
                yield found
        finally:
            torch.cuda.set_sync_debug_mode("default")
            found += [(w.filename, w.lineno) for w in caught if "called a synchronizing" in str(w.message)]


NEEDS_CUDA = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]
#: Runs a test with `place`, which puts an array on the stand-in and, where there is one, on a GPU.
on_each_device = pytest.mark.parametrize(
    "place", [pytest.param(StandIn(), id="stand-in"), pytest.param(Cuda(), id="cuda", marks=NEEDS_CUDA)]
)
