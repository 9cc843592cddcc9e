"""Python can lose its import lock to Ctrl-C, so what loads on first use must put Ctrl-C off."""

import ast
import re
from functools import cache
from pathlib import Path

import treadle

ROOT = Path(treadle.__file__).parent
FILES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


@cache
def tree(module):
    return ast.parse(FILES[module].read_text(encoding="utf-8"))


def imported_by(node):
    match node:
        case ast.Import(names):
            return {each.name for each in names}
        case ast.ImportFrom(module, names):
            return {module} | {f"{module}.{each.name}" for each in names} & FILES.keys()
        case ast.Call(ast.Name("import_module"), [name]):
            return {ast.unparse(name)}
    return set()


@cache
def loaded_with(module):
    loaded, waiting = set(), [module]
    while waiting:
        if (name := waiting.pop()) not in loaded:
            loaded.add(name)
            if name in FILES:
                waiting.append(name.rpartition(".")[0])
                waiting += (each for node in tree(name).body for each in imported_by(node))
    return loaded


def exposed_imports(node, is_in_function=False):
    if isinstance(node, ast.With) and ast.unparse(node.items[0]) == "uninterrupted()":
        return
    if is_in_function:
        yield from ((name, node.lineno) for name in imported_by(node))
    for child in ast.iter_child_nodes(node):
        yield from exposed_imports(child, is_in_function or isinstance(node, ast.FunctionDef))


def test_no_function_loads_a_module_while_ctrl_c_can_strike():
    assert not [
        f"{module}:{line} imports {name}"
        for module, path in FILES.items()
        if re.search(rb"(?m)^ +(from|import) |import_module", path.read_bytes())  # To save time.
        for name, line in exposed_imports(tree(module))
        if name not in loaded_with(module)
    ]
