"""Tells, at little cost, whether a tensor still holds what it held.

A tensor's version counter misses writes through `.data`. Copy-on-write does not: PyTorch clears a
storage's mark on any access that might write. Only then is the content hashed again.
"""

import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from tvmx.runtime.files import digest

Snapshot = tuple[bytes, int, tuple[int, ...]]

# The digest of each storage when it was last marked. It has one mark, whoever is watching.
_digests: weakref.WeakKeyDictionary[torch.UntypedStorage, bytes] = weakref.WeakKeyDictionary()


class Watch:
    """Knows what the tensors at some positions of a list held."""

    # While no storage is marked anew, one that bears its mark has not been written.
    marks_made = 0

    def __init__(self, snapshots: dict[int, Snapshot]) -> None:
        self._snapshots = snapshots
        self._verified: object = None

    def changed(self, tensors: Sequence[torch.Tensor]) -> set[int]:
        # A model has hundreds of weights, so the usual case runs no Python code for each.
        watched = list(map(tensors.__getitem__, self._snapshots))
        state = (
            Watch.marks_made,
            list(map(torch.Tensor.const_data_ptr, watched)),
            list(map(torch.Tensor.stride, watched)),
        )
        if state == self._verified and all(map(torch._C._is_cow_tensor, watched)):
            return set()
        changed = {i for i, before in self._snapshots.items() if snapshot(tensors[i]) != before}
        self._verified = None if changed else state
        return changed


def snapshot(tensor: torch.Tensor) -> Snapshot | None:
    """Return what is equal for tensors of equal content, or None if writes would go unseen."""
    storage = tensor.untyped_storage()
    content = _digests.get(storage)
    if content is None or not torch._C._is_cow_tensor(tensor):
        # PyTorch forbids resizing memory that it shares, as with NumPy or another process.
        if not storage.resizable() or storage.is_shared():
            return None
        content = digest(np.from_dlpack(torch.empty(0, dtype=torch.uint8).set_(storage)))
        Watch.marks_made += 1
        torch._lazy_clone(tensor)
        _digests[storage] = content
    return content, tensor.storage_offset(), tensor.stride()


def detach_from_files(tensors: list[torch.Tensor]) -> None:
    """Move weights that are private mappings of a checkpoint into memory that can be marked."""
    mappings = []
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, permissions, _offset, _device, inode = line.split()[:5]
        if permissions.endswith(b"p") and inode != b"0":
            mappings.append(range(*(int(address, 16) for address in addresses.split(b"-"))))
    for tensor in tensors:
        if not tensor.untyped_storage().resizable():
            address = tensor.data_ptr()
            if any(address in mapping for mapping in mappings):
                with torch.inference_mode(tensor.is_inference()):
                    tensor.data = tensor.data.clone()
