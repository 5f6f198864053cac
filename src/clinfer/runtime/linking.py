"""Binding a shared library to a chosen copy of its dependency, on x86-64 Linux.

The dynamic linker gives a library whichever copy of a name was loaded first. But it looks for symbols in the order in
which they are needed by the library that was opened. So this opens one that holds nothing but that order.
"""

import ctypes
import os
import struct
from pathlib import Path

_HEADER, _SEGMENT, _ENTRY = struct.Struct("<16sHHIQQQIHHHHHH"), struct.Struct("<IIQQQQQQ"), struct.Struct("<qQ")
_ET_DYN, _EM_X86_64 = 3, 62
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK, _READ_WRITE = 1, 2, 0x6474E551, 6
_DT_NULL, _DT_NEEDED, _DT_STRTAB, _DT_SYMTAB = 0, 1, 5, 6


def load_together(*libraries: Path) -> None:
    """Each takes its symbols from the first of them that has one. No other library is affected."""
    # It stays open, or the linker would take a later file of the same number for this one.
    file = os.memfd_create("clinfer")
    os.write(file, _needing([os.fsencode(each) + b"\0" for each in libraries]))
    ctypes.CDLL(f"/proc/self/fd/{file}")


def _needing(names: list[bytes]) -> bytes:
    """An ELF file of three segments' headers, a dynamic section and its strings."""
    dynamic = _HEADER.size + 3 * _SEGMENT.size
    strings = dynamic + (len(names) + 3) * _ENTRY.size
    end = strings + sum(map(len, names))
    segments = (_PT_LOAD, 0, end, 4096), (_PT_DYNAMIC, dynamic, strings - dynamic, 8), (_PT_GNU_STACK, 0, 0, 16)
    entries = [(_DT_NEEDED, sum(map(len, names[:place]))) for place in range(len(names))]
    entries += [(_DT_STRTAB, strings), (_DT_SYMTAB, strings), (_DT_NULL, 0)]
    sizes = _HEADER.size, _SEGMENT.size, len(segments), 0, 0, 0
    return b"".join([
        _HEADER.pack(b"\x7fELF\2\1\1", _ET_DYN, _EM_X86_64, 1, 0, _HEADER.size, 0, 0, *sizes),
        *(_SEGMENT.pack(kind, _READ_WRITE, at, at, at, size, size, align) for kind, at, size, align in segments),
        *(_ENTRY.pack(*entry) for entry in entries),
        *names,
    ])  # fmt: skip
