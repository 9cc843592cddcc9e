"""What each part finds, and how it is written in Markdown."""

from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.gpu import peers
from benchmarks.gpu.worker import WrongResult, failed
from benchmarks.report import ABSENT, UNKNOWN, Target, times

VERDICTS = {True: "met", False: "**missed**", None: "not measured"}


class Section(NamedTuple):
    title: str
    caption: str
    headings: list[str]
    rows: list
    targets: list[Target]
    results: dict[str, dict]  # by what was measured and by contestant, a figure or a Failure

    def failures(self):
        return [
            (subject, contestant, result)
            for subject, results in self.results.items()
            for contestant, result in results.items()
            if failed(result)
        ]

    @property
    def is_right(self):
        """Whether all results were right. A peer that cannot run is only reported."""
        return all(
            contestant in peers.NAMES and not isinstance(failure, WrongResult)
            for _, contestant, failure in self.failures()
        )

    def markdown(self):
        subjects = {}  # One cause often fails every row.
        for subject, contestant, failure in self.failures():
            subjects.setdefault((contestant, one_line(failure)), []).append(subject)
        notes = "\n".join(
            f"- {contestant} failed ({', '.join(names)}): {reason}"
            for (contestant, reason), names in subjects.items()
        )
        return paragraphs(f"## {self.title}", self.caption, table(self.headings, self.rows), notes)


def ratio(result, baseline):
    """One figure over another, or None unless both were measured."""
    is_known = all(figure and not failed(figure) for figure in (result, baseline))
    return result / baseline if is_known else None


def cell(results, contestant, unit, baseline, digits=1):
    """A contestant's figure, and its multiple of the baseline's."""
    if contestant not in results:
        return "" if peers.present([contestant]) else ABSENT
    if failed(results[contestant]):
        return "failed"
    figure = f"{results[contestant] * unit:.{digits}f}"
    multiple = ratio(results[contestant], results.get(baseline))
    return figure if contestant == baseline or not multiple else f"{figure} {times(multiple):>6}"


def overheads(measure, goal, ratios):
    """The targets for the kernels' mean and for the worst. Neither is met while one is missing."""
    limit = f"at most {goal:+.0%}"
    known = {name: value for name, value in ratios.items() if value is not None}
    if not known:
        return [Target(measure, limit, UNKNOWN, None)]
    mean, worst = geometric_mean(known.values()), max(known, key=known.get)

    def target(kind, value, note=""):
        is_met = value <= 1 + goal and (len(known) == len(ratios) or None)
        return Target(f"{measure}, {kind}", limit, f"{value - 1:+.1%}{note}", is_met)

    return [target(f"mean of {len(known)}", mean), target("worst", known[worst], f" ({worst})")]


def verdicts(sections):
    targets = [target for section in sections for target in section.targets]
    rows = [(t.measure, t.goal, t.measured, VERDICTS[t.is_met]) for t in targets]
    return paragraphs("## Targets", table(["measure", "goal", "measured", "verdict"], rows))


def table(headings, rows):
    """A table whose columns line up in plain text too."""
    widths = [max(3, *map(len, column)) for column in zip(headings, *rows, strict=True)]
    rule = ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])]

    def line(cells):
        padded = [cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])]
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [headings, rule, *rows]))


def paragraphs(*texts):
    return "\n\n".join(filter(None, texts))


def one_line(message, limit=300):
    return " ".join(str(message).split())[:limit]
