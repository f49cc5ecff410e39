"""Puts in huge pages the weights that a call reads once, from memory. That reads them faster."""

import ctypes
import mmap
from pathlib import Path

from tvm.runtime import Tensor

# The function of a built module that returns such weights, if it has any.
STREAMED_WEIGHTS = "tvmx_streamed_weights"
MIN_BYTES = 4 << 20  # so that a whole huge page lies inside

_SETTING = Path("/sys/kernel/mm/transparent_hugepage/enabled")
_MADV_COLLAPSE = 25


def prefer_huge_pages(tensor: Tensor) -> None:
    """Advise Linux, for the pages still to be touched and those that are. It may decline."""
    if not _SETTING.exists() or "[never]" in _SETTING.read_text():
        return
    end = tensor.data_ptr() + tensor.numel() * tensor.dtype.itemsize
    start = tensor.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE
    for advice in (mmap.MADV_HUGEPAGE, _MADV_COLLAPSE):
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), advice)
