"""From a model to a callable."""

import logging
from typing import Any

from tvm import IRModule
from tvm.ir.transform import Pass, PassContext, module_pass
from tvm.runtime import Module
from tvm.target import Target

from tvmx.building import build, with_machine_code
from tvmx.cache import Cache, cache_key
from tvmx.driver import Phase, is_observed, run_phases, run_step
from tvmx.frontend.imported import Imported, Shapes
from tvmx.frontend.sources import importer_for
from tvmx.kernel.precision import Precision
from tvmx.manifests import ManifestMaker
from tvmx.pipeline import phases
from tvmx.records.database import DatabaseLike, records_fingerprint, using
from tvmx.runtime.manifest import Manifest
from tvmx.runtime.model import Model, checked_threads
from tvmx.target import TargetLike, resolve_target

_log = logging.getLogger(__name__)  # at level INFO, it says each step as it starts


def compile(
    model: Any,
    target: TargetLike = "llvm",
    shapes: Shapes | None = None,
    threads: int | None = None,
    precision: Precision = "float32",
    database: DatabaseLike = None,
    cache: bool = True,
) -> Model:
    """Compile an ONNX or `.pt2` file, an `onnx.ModelProto`, an ExportedProgram or an IRModule.

    `shapes` fixes the shapes of inputs, by name. `threads` is how many threads a call uses; the
    default is TVM_NUM_THREADS, or else every core that the process may use. `precision` and
    `database` are as for `build`.
    """
    importer, shapes, target = importer_for(model), shapes or {}, target_for(target, threads)

    def current_key() -> str | None:
        content, records = importer.fingerprint(model), records_fingerprint(database)
        return (
            cache_key(content, records, target, shapes, precision) if content and records else None
        )

    key = current_key() if cache and not is_observed() else None
    if key and (saved := Cache().get(key)):
        _log.info("loading from the cache")
        return Model(saved, saved.manifest, threads).prepare()

    _log.info("importing")
    with using(database):
        module, manifest = _build(importer.import_model(model, shapes), target, precision)
    _log.info("generating machine code")
    # A file that was rewritten meanwhile may not be what the key describes.
    if key and current_key() == key:
        # Running from the entry spares generating the machine code a second time.
        module = Cache().put(key, module, manifest) or module
    return Model(module, manifest, threads).prepare()


def compile_imported(imported: Imported, threads: int | None, precision: Precision) -> Model:
    """Compile for this machine, with no cache."""
    return Model(*_build(imported, target_for("llvm", threads), precision), threads).prepare()


def target_for(target: TargetLike, threads: int | None) -> Target:
    resolved = resolve_target(target)
    if checked_threads(threads) is None or resolved.kind.name != "llvm":
        return resolved
    return Target({**resolved.export(), "num-cores": threads})


def _build(imported: Imported, target: Target, precision: Precision) -> tuple[Module, Manifest]:
    maker = ManifestMaker()

    def observer(phase: str) -> Pass:
        def run(mod: IRModule, _: PassContext) -> IRModule:
            _log.info("compiling, past the phase %r", phase)
            maker.observe(phase, mod)
            return mod

        return module_pass(run, opt_level=0, name="tvmx.Observe")

    observed = [Phase(p.name, *p.passes, observer(p.name)) for p in phases(target, precision)]
    lowered = with_machine_code(run_phases(imported.mod, target, observed), target)
    executable = run_step("codegen", lambda mod: build(mod, target, relax_pipeline=None), lowered)
    return executable.mod, maker.manifest(imported, target)
