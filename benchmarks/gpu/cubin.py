"""Reads the cost of a kernel from its cubin, an ELF file, so that no toolkit is needed."""

import struct
from typing import NamedTuple

# From sm_70 on an instruction has 16 bytes, and its low 12 bits name the operation.
INSTRUCTION = struct.Struct("<H14x")
NOP = 0x918
# In the section .nv.info, a record of this format has a length and then that many bytes.
SIZED = 4
FRAME_SIZE, REGISTER_COUNT = 0x11, 0x2F


class Cost(NamedTuple):
    instructions: int
    registers: int
    local_bytes: int


def cost_of(cubin):
    """The cost of a cubin's one kernel, with the functions that it calls."""
    sections = dict(_sections(cubin))
    code = [data for name, data in sections.items() if name.startswith(b".text.")]
    return Cost(
        sum(map(_count_instructions, code)),
        max(_attributes(sections[b".nv.info"], REGISTER_COUNT)),
        sum(_attributes(sections[b".nv.info"], FRAME_SIZE)),
    )


def _sections(elf):
    table, entry_size, count, names_index = struct.unpack_from("<Q10xHHH", elf, 0x28)
    headers = [struct.unpack_from("<I20xQQ", elf, table + i * entry_size) for i in range(count)]
    names = elf[headers[names_index][1] :]
    for name, start, size in headers:
        yield names[name : names.index(0, name)], elf[start : start + size]


def _count_instructions(code):
    """All but the padding at the end, which is a branch to itself and then NOPs."""
    operations = [word & 0xFFF for (word,) in INSTRUCTION.iter_unpack(code)]
    while operations[-1] == NOP:
        operations.pop()
    return len(operations) - 1


def _attributes(info, wanted):
    """Each function's value of an attribute."""
    while info:
        form, attribute, size = struct.unpack_from("<BBH", info)
        if attribute == wanted:
            _symbol, value = struct.unpack_from("<II", info, 4)
            yield value
        info = info[4 + size if form == SIZED else 4 :]
