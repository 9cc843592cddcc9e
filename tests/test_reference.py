"""The API reference holds and explains every public name and enum member."""

import enum
import re

import pytest

import treadle as td
from docs.site.reference import MODULES, OPAQUE, Reference, Undocumented
from tests.public_names import Walk, public_modules


@pytest.fixture(scope="module")
def pages():
    return Reference().pages()


def test_every_name_of_every_module_is_listed(pages):
    for path in MODULES:
        module, page = Reference.module_at(path), pages[f"api/{path}.md"]
        for name in dir(module):
            assert name == "__version__" or f"`{name}`" in page, f"{path}.{name}"
        assert all(f"api/{link}" in pages for link in re.findall(r"\]\(([\w.]+\.md)", page))


def test_every_class_and_member_is_listed(pages):
    text = "".join(pages.values())
    classes = Walk("treadle", public_modules(td, internal=("backends", "compiler"))).classes
    assert {"OpKind", "CacheModifier", "PciInfo"} <= {class_.__name__ for class_ in classes}
    for class_, members in classes.items():
        assert f"## `{class_.__name__}`" in text
        for name in members:
            if issubclass(class_, enum.Enum):
                member = class_[name]
                assert f'`{name}` | `"{member}"` | {" ".join(member.__doc__.split())}' in text
            elif class_.__name__ not in OPAQUE:
                assert f"| `{name}` |" in text or f".{name}`\n" in text, (class_, name)


def test_options_and_properties_have_nvidias_names(pages):
    core, types = pages["api/treadle.core.md"], pages["api/types.md"]
    assert "| `fma` | `bool | None` | `--fmad=…` |" in core
    assert "| `kernels_used` | `str | tuple[str, ...] | list[str] | None` | `-kernels-used=" in core
    assert "| `pre_include` | `str | list[str] | tuple[str, ...] | None` |" in core
    assert "| `warp_size` | `int` | `CU_DEVICE_ATTRIBUTE_WARP_SIZE` |" in types


def test_a_tuples_fields_keep_their_order(pages):
    assert "| `min_grid_size` | `int` |\n| `max_block_size` | `int` |" in pages["api/types.md"]


def test_a_missing_docstring_is_an_error(monkeypatch):
    for thing in (td.syncthreads, td.Stage.IR, td.Array.reshape, td.Array.size):
        monkeypatch.setattr(thing, "__doc__", None)
    with pytest.raises(Undocumented) as error:
        Reference().pages()
    expected = {"treadle.syncthreads", "Stage.IR", "Array.reshape", "Array.size"}
    assert set(str(error.value).split(", ")) == expected
