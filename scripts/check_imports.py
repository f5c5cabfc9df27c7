"""Checks that the Python package's modules keep to their order, and import in no cycle.

An import inside a function counts like any other. One under `TYPE_CHECKING` never runs, so it must
keep the order but makes no cycle.
"""

import ast
import graphlib
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

PACKAGE = "aneext"
# What lies directly in the package. Each may import only those before it; "" is its `__init__`.
LAYERS = [
    *["_text", "_errors", "_extras", "_writing", "_core", "_kinds"],
    *["_devices", "_progress", "_profile", "_future", "_event_loop", "_queue"],
    *["graph", "importers", "_source", "_program", "_chain", "_check", "_compress"],
    *["_dynamo", "compat", "train", "llm", "", "cli", "__main__"],
]


def layer_of(module: str) -> str:
    return module.partition(".")[2].partition(".")[0]


def statements(node: ast.AST, runs: bool) -> Iterator[tuple[ast.Import | ast.ImportFrom, bool]]:
    """The imports in `node`, each with whether it can run."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node, runs
    is_typing = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in ast.iter_child_nodes(node):
        yield from statements(child, runs and not (is_typing and child in node.body))


def targets(statement: ast.Import | ast.ImportFrom, package: str, known: set[str]) -> set[str]:
    """The modules that a statement in `package` loads, with the packages that it enters."""
    if isinstance(statement, ast.Import):
        named = {alias.name for alias in statement.names}
    else:
        base = resolve_name("." * statement.level + (statement.module or ""), package)
        inner = (f"{base}.{alias.name}" for alias in statement.names)
        named = {name if name in known else base for name in inner}
    around = {outer for outer in known for name in named if name.startswith(f"{outer}.")}
    return (named & known) | {name for name in around if not f"{package}.".startswith(f"{name}.")}


def violations(root: Path) -> Iterator[str]:
    source = root / "python"
    paths = {
        ".".join(path.relative_to(source).with_suffix("").parts).removesuffix(".__init__"): path
        for path in sorted((source / PACKAGE).rglob("*.py"))
    }
    known = {*paths, f"{PACKAGE}._core"}
    edges: dict[str, set[str]] = {module: set() for module in paths}
    for module, path in paths.items():
        layer, shown = layer_of(module), path.relative_to(root)
        if layer not in LAYERS:
            yield f"{shown}: {layer} is no known layer"
            continue
        package = ".".join(path.parent.relative_to(source).parts)
        for statement, runs in statements(ast.parse(path.read_bytes()), True):
            for target in sorted(targets(statement, package, known)):
                if layer_of(target) in LAYERS[LAYERS.index(layer) + 1 :]:
                    yield f"{shown}:{statement.lineno}: {layer or PACKAGE} may not use {target}"
                if runs:
                    edges[module].add(target)
    try:
        graphlib.TopologicalSorter(edges).prepare()
    except graphlib.CycleError as error:
        yield f"import cycle: {' -> '.join(reversed(error.args[1]))}"


if __name__ == "__main__":
    repository = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1]
    sys.exit("\n".join(violations(repository)) or 0)
