"""Picks the importer for whatever `compile` is given."""

import importlib
import importlib.util
import os
from pathlib import Path
from typing import Any, Literal, Protocol, cast

from tvm import IRModule

from tvmx.frontend.imported import Imported, ModelError, Shapes
from tvmx.runtime.saved import looks_saved

Format = Literal["relax", "onnx", "torch", "saved"]

_IMPORTERS = {
    "relax": "tvmx.frontend.modules",
    "onnx": "tvmx.frontend.onnx",
    "torch": "tvmx.frontend.torch",
}


class Importer(Protocol):
    def fingerprint(self, source: Any) -> bytes | None:
        """Digest all that the import depends on, or return None if that cannot be done."""

    def import_model(self, source: Any, shapes: Shapes) -> Imported: ...


def format_of(source: Any) -> Format:
    """Tell a model's format. That of a file comes from its content, not its name."""
    if isinstance(source, IRModule):
        return "relax"
    if isinstance(source, str | os.PathLike):
        return _file_format(Path(source))
    kind = type(source).__name__
    if kind == "ModelProto":
        return "onnx"
    if kind == "ExportedProgram":
        return "torch"
    advice = ". Pass it through torch.export.export first" if hasattr(source, "forward") else ""
    raise TypeError(
        f"expected a path, a ModelProto, an ExportedProgram or an IRModule, not {kind}{advice}"
    )


def importer_for(source: Any) -> Importer:
    kind = format_of(source)
    if kind == "saved":
        raise ModelError(f"{source} is compiled already: open it with tvmx.load, or tvmx run")
    if kind != "relax" and importlib.util.find_spec(kind) is None:
        raise ModuleNotFoundError(f"this model needs the extra [{kind}]: pip install {kind}")
    return cast(Importer, importlib.import_module(_IMPORTERS[kind]))


def import_model(source: Any, shapes: Shapes | None = None) -> Imported:
    """Return a model as Relax, with its weights as constants."""
    return importer_for(source).import_model(source, shapes or {})


def _file_format(path: Path) -> Format:
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        raise ModelError(f"{path} is empty")
    if start.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer, not the model: run `git lfs pull`")
    if looks_saved(start):
        return "saved"
    return "torch" if start.startswith(b"PK\x03\x04") else "onnx"
