"""What a benchmark prints: tables as it goes, and the targets that it met or missed."""

from typing import NamedTuple

ABSENT = "absent"
UNKNOWN = "unknown"


class Target(NamedTuple):
    measure: str
    goal: str
    measured: str
    is_met: bool | None  # None when it could not be measured


def at_least(measure, goal, ratio):
    """The target of a speed-up, which is None without the peer."""
    is_met = None if ratio is None else ratio >= goal
    return Target(measure, f"at least {goal}x", times(ratio), is_met)


def at_most(measure, goal, multiple):
    measured, is_met = (UNKNOWN, None) if multiple is None else (times(multiple), multiple <= goal)
    return Target(measure, f"at most {goal}x", measured, is_met)


def times(ratio):
    return ABSENT if ratio is None else f"{ratio:.2f}x"


def microseconds(seconds):
    return f"{seconds * 1e6:,.{2 if seconds < 1e-5 else 1 if seconds < 1e-3 else 0}f}"


def print_table(title, headings, rows):
    import rich  # The benchmarks for GPUs print Markdown, and run without it.
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, min_width=len(title))
    table.add_column(headings[0], overflow="fold")
    for heading in headings[1:]:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    # A file has no edge, and so need not break long names.
    console = rich.get_console()
    (console if console.is_terminal else Console(width=120)).print(table)


def print_targets(targets):
    verdicts = {True: "[green]met", False: "[red]missed", None: "not measured"}
    rows = [(t.measure, t.goal, t.measured, verdicts[t.is_met]) for t in targets]
    print_table("Targets", ["measure", "goal", "measured", ""], rows)
