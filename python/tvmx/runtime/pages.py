"""Advice to Linux on the pages that hold weights."""

import ctypes
import mmap
import os
from pathlib import Path

from tvm.runtime import Tensor

# The function of a built module that returns the weights that a call reads once, from memory.
STREAMED_WEIGHTS = "tvmx_streamed_weights"
WEIGHTS_SYMBOL = "__tvm_ffi__library_bin"  # in a saved library
MIN_BYTES = 4 << 20  # so that a whole huge page lies inside

_SETTING = Path("/sys/kernel/mm/transparent_hugepage/enabled")
_MADV_COLLAPSE = 25
_libc = ctypes.CDLL(None)


def prefer_huge_pages(tensor: Tensor) -> None:
    """They are read faster. It applies to touched pages and untouched ones, and may be declined."""
    if not _SETTING.exists() or "[never]" in _SETTING.read_text():
        return
    end = tensor.data_ptr() + tensor.numel() * tensor.dtype.itemsize
    start = tensor.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE
    for advice in (mmap.MADV_HUGEPAGE, _MADV_COLLAPSE):
        _advise(start, end, advice)


def unmap_saved_weights(library: Path) -> None:
    """TVM has copied a loaded library's weights, so its own pages of them need not stay."""
    handle = ctypes.CDLL(str(library), os.RTLD_NOLOAD)
    size = ctypes.c_uint64.in_dll(handle, WEIGHTS_SYMBOL)  # the weights start with their size
    start = ctypes.addressof(size)
    first_page, last_page = -(-start // mmap.PAGESIZE), (start + size.value) // mmap.PAGESIZE
    if first_page < last_page:
        _advise(first_page * mmap.PAGESIZE, last_page * mmap.PAGESIZE, mmap.MADV_DONTNEED)
    _libc.dlclose(ctypes.c_void_p(handle._handle))


def release_freed_memory() -> None:
    """The C library would keep the pages of the copies that compiling made."""
    _libc.malloc_trim(0)


def _advise(start: int, end: int, advice: int) -> None:
    _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), advice)
