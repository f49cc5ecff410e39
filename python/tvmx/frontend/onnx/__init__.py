"""Imports ONNX models, with TVM's converters wherever they are right."""

from tvmx.frontend.onnx.importer import import_model
from tvmx.frontend.onnx.reading import fingerprint

__all__ = ["fingerprint", "import_model"]
