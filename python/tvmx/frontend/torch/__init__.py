"""Imports PyTorch's graphs of ATen ops, from `torch.export` and `torch.compile` alike."""

from tvmx.frontend.torch.programs import fingerprint, import_model

__all__ = ["fingerprint", "import_model"]
