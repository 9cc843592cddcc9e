"""A quick sample of spoiled kernels. `python -m tests.fuzz.mutations` tries more."""

import pytest

from tests.fuzz import mutations


@pytest.mark.parametrize(
    "subject, count",
    [
        (mutations.plain_subject, 100),
        (lambda: mutations.benchmark_subject("block_sum"), 40),
        (lambda: mutations.random_subject(6), 15),
    ],
    ids=["plain", "benchmark", "random"],
)
def test_a_mutant_compiles_or_is_refused_at_its_line(subject, count):
    counts = mutations.run([subject()], range(count))
    assert counts.keys() == {"emitted", "refused"}


def test_an_exception_in_the_compiler_is_a_fault(monkeypatch, capsys):
    monkeypatch.setattr("treadle.compiler.frontend.members.attribute", lambda *args: 1 / 0)
    assert mutations.run([mutations.plain_subject()], range(5))["faults"]
    assert "ZeroDivisionError" in capsys.readouterr().out
