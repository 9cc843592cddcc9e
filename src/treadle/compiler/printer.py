"""The IR as text. It keys the caches, so it must say all that can change the machine code."""

from __future__ import annotations

from treadle.compiler import ir


def format_program(program: ir.Program) -> str:
    return _Printer().program(program)


class _Printer:
    def __init__(self) -> None:
        self.names: dict[ir.Value | ir.Construct, str] = {}
        self.lines: list[str] = []

    def program(self, program: ir.Program) -> str:
        params = self.define(program.params)
        heading = f"kernel {program.name!r}({params}) block={program.block}"
        heading += f" cluster={program.cluster}" * (program.cluster != (1, 1, 1))
        self.lines.append(heading + " cooperative" * program.is_cooperative)
        self.body([program.root], "  ")
        return "\n".join(self.lines) + "\n"

    def define(self, values: tuple[ir.Value, ...]) -> str:
        for value in values:
            self.names[value] = f"%{len(self.names)}"
        return ", ".join(f"{self.names[value]}: {_type(value)}" for value in values)

    def use(self, values: tuple[ir.Value, ...]) -> str:
        return ", ".join(_constant(v) if v.is_constant else self.names[v] for v in values)

    def body(self, body: ir.Body, indent: str) -> None:
        for statement in body:
            args = self.use(statement.args)
            if isinstance(statement, ir.Value):
                result = "" if statement.type is ir.void else f"{self.define((statement,))} = "
                self.lines.append(
                    f"{indent}{result}{statement.op}{_attr(statement)} {args}".rstrip()
                )
            elif isinstance(statement, ir.Jump):
                verb = type(statement).__name__.lower()
                self.lines.append(f"{indent}{verb} {self.names[statement.target]} {args}".rstrip())
            else:
                self.construct(statement, args, indent)

    def construct(self, construct: ir.Construct, args: str, indent: str) -> None:
        label = self.names[construct] = f"@{len(self.names)}"
        if isinstance(construct, ir.Loop) and args:
            args = f"({self.define(construct.params)}) = ({args})"
            if construct.step:
                args += f" step {self.use((construct.step,))}"
        results = construct.results and f"-> {self.define(construct.results)}"
        words = (type(construct).__name__.lower(), label, args, results or "")
        heading = " ".join(filter(None, words))
        for body, line in zip(construct.bodies, (heading, "else"), strict=False):
            self.lines.append(indent + line)
            self.body(body, indent + "  ")


def _type(value: ir.Value) -> str:
    is_bounded = (value.lo, value.hi) != (value.type.min, value.type.max)
    return f"{value.type}[{value.lo}..{value.hi}]" if is_bounded else str(value.type)


def _constant(value: ir.Value) -> str:
    is_nan = value.attr != value.attr
    return f"{value.type}({f'nan:{ir.bits_of(value):#x}' if is_nan else value.attr})"


def _attr(value: ir.Value) -> str:
    attr = value.attr
    if attr is None or isinstance(attr, ir.Report):
        return ""
    if isinstance(attr, ir.Access):
        words = (attr.space, "" if attr.is_aligned else "unaligned", attr.kind)
        return "." + ".".join(filter(None, words))
    if isinstance(attr, ir.Allocation):
        attr = attr[:4]  # The rest is only for messages.
    return f"<{', '.join(map(str, attr))}>" if isinstance(attr, tuple) else f".{attr}"
