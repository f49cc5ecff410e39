"""Imports point one way, as docs/architecture.md draws them."""

import ast
import re
from pathlib import Path

import tvmx

PACKAGE = Path(tvmx.__file__).parent


def layers(text):
    diagram = re.search(r"tvmx_cli ->[^`]+", text)[0]
    rows = enumerate(diagram.split("->"))
    return {name: depth for depth, row in rows for name in re.findall(r"\w+", row)}


def parts_imported_by(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            paths = ((prefix + alias.name).split(".") for alias in node.names)
            yield from (path[1] for path in paths if path[0] == "tvmx")


def test_each_part_imports_only_from_the_layers_below_it(request):
    depth = layers((request.config.rootpath / "docs/architecture.md").read_text())
    imports = {
        (file.relative_to(PACKAGE).parts[0].removesuffix(".py"), imported)
        for file in PACKAGE.rglob("*.py")
        for imported in parts_imported_by(file)
    }
    assert ("pipeline", "cpu") in imports
    between = [(a, b) for a, b in imports if a != b and a != "__init__" and b != "_core"]
    assert [(a, b) for a, b in between if depth[a] >= depth[b]] == []
