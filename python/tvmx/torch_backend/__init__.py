"""The backend for `torch.compile(model, backend="tvmx")`."""

from tvmx.torch_backend.graphs import backend

__all__ = ["backend"]
