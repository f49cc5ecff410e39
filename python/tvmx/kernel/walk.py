"""Finds nodes of some kind in a piece of IR."""

from typing import Any

import tvm_ffi


def nodes(root: Any, *kinds: type) -> list[Any]:
    """Every occurrence, inner ones first."""
    found: list[Any] = []
    tvm_ffi.structural_walk(root, (kinds, found.append))
    return found
