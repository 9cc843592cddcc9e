"""A graph in words, and in the DOT language that Graphviz draws."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

from treadle.backends.graphs import Branch, Call, Copy, Fill, Foreign, Launch
from treadle.core.graph.model import Model, Operation
from treadle.core.options import Options, as_options


class GraphDebugPrintOptions(Options):
    """Which nodes show their details."""

    verbose: bool = False
    """All of them."""
    kernel_node_params: bool = False
    """The rest of each launch's shape, such as its shared memory."""
    kernel_node_attributes: bool = False
    """The same as `kernel_node_params`."""
    memcpy_node_params: bool = False
    """The addresses of copies."""
    memset_node_params: bool = False
    """The addresses, rows and words of fills."""
    host_node_params: bool = False
    """The functions of callbacks."""
    event_node_params: bool = False
    """The events that are recorded and waited for."""
    mem_alloc_node_params: bool = False
    """The addresses that are allocated."""
    mem_free_node_params: bool = False
    """The addresses that are freed."""
    conditional_node_params: bool = False
    """The conditions and their defaults."""
    handles: bool = False
    """Each node's number."""
    runtime_types: bool = False
    """It is cuda.core's, and changes nothing."""
    ext_semas_signal_node_params: bool = False
    """It is cuda.core's, and changes nothing."""
    ext_semas_wait_node_params: bool = False
    """It is cuda.core's, and changes nothing."""
    batch_mem_op_node_params: bool = False
    """It is cuda.core's, and changes nothing."""
    extra_topo_info: bool = False
    """It is cuda.core's, and changes nothing."""


def summary(operation: Operation) -> str:
    """What a node does, in a few words."""
    match operation.action:
        case Launch(kernel):
            return f"{_name(operation.subject[0])}[{kernel.geometry.grid}, {kernel.geometry.block}]"
        case Copy() | Fill() as action:
            return f"{operation.type} of {action.size} bytes"
        case Call(function):
            return f"call {_name(function)}"
        case Branch(kind):
            return str(kind)
        case Foreign():
            return "another library's work"
    if operation.type == "mem_alloc":
        return f"allocate {operation.subject[1]} bytes"
    return operation.type.replace("_", " ")


def write(
    model: Model,
    path: str | bytes | os.PathLike[str],
    options: GraphDebugPrintOptions | Mapping[str, Any] | None,
) -> None:
    lines = _lines(model, as_options(GraphDebugPrintOptions, options), "  ")
    text = "\n".join(["digraph {", "  compound=true", "  node [shape=box]", *lines, "}\n"])
    with open(os.fspath(path), "w", encoding="utf-8") as file:
        file.write(text)


def _lines(model: Model, options: GraphDebugPrintOptions, indent: str) -> Iterator[str]:
    for number, operation in model.operations.items():
        label = [summary(operation), *_details(operation, options)]
        label += [f"node {number}"] * (options.handles or options.verbose)
        shape = ", shape=diamond" * isinstance(operation.action, Branch)
        yield f"{indent}n{number} [label={_quoted(label)}{shape}]"
        for position, body in enumerate(operation.bodies):
            name, first = f"cluster_{number}_{position}", next(body.in_order(), None)
            start = f"empty_{number}_{position}" if first is None else f"n{first}"
            yield f"{indent}subgraph {name} {{"
            yield f"{indent}  label={_quoted([_title(operation, position)])}"
            yield from _lines(body, options, indent + "  ")
            yield from [f"{indent}  {start} [shape=point]"] * (first is None)
            yield f"{indent}}}"
            yield f"{indent}n{number} -> {start} [lhead={name}, style=dashed]"
    for number, later in model.succ.items():
        yield from (f"{indent}n{number} -> n{other}" for other in sorted(later))


def _title(operation: Operation, position: int) -> str:
    kind = getattr(operation.action, "kind", "embedded")
    if kind == "if":
        return ("then", "else")[position]
    return {"switch": f"case {position}", "while": "body"}.get(kind, kind)


def _details(operation: Operation, options: GraphDebugPrintOptions) -> list[str]:
    kind = "event" if "event" in operation.type else operation.type
    wishes = (getattr(options, f"{kind}_node_{part}", False) for part in ("params", "attributes"))
    if not (options.verbose or any(wishes)):
        return []
    match operation.action:
        case Launch(kernel):
            return [f"{name}: {value}" for name, value in kernel.geometry._asdict().items()][2:]
        case Copy(target, source):
            return [f"to {target:#x}", f"from {source:#x}"]
        case Fill(target, word, size, width, height, pitch):
            return [f"at {target:#x}", f"{height} x {width} x {size} bytes of {word:#x}, {pitch=}"]
        case Call(function):
            return [repr(function)]
        case Branch(_, condition):
            return [f"{condition!r}, at first {condition._default}"]
    if kind == "event":
        return [repr(operation.subject)]
    block = operation.subject[0] if kind == "mem_alloc" else operation.subject
    return [f"at {block.address:#x}"] if block else []


def _name(thing: Any) -> str:
    return str(getattr(thing, "_symbol", None) or getattr(thing, "__name__", type(thing).__name__))


def _quoted(lines: list[str]) -> str:
    """A label in which nothing of the text is markup."""
    escapes = {"\\": "\\\\", '"': '\\"', "&": "&amp;"}
    texts = (
        "".join(escapes.get(c, c) if c.isprintable() else "\ufffd" for c in line) for line in lines
    )
    return '"' + "\\n".join(texts) + '"'
