"""Reads a library's exported names from its file, with none of its code run."""

import mmap
import struct
from pathlib import Path

from tecc._errors import Error

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_SECTION_TABLE = struct.Struct("<40xQ12xH")  # of the file's header: offset and count
_SECTION = struct.Struct("<4xI16xQQI20x")  # type, offset, size and linked section
_SYMBOL = struct.Struct("<I2xH16x")  # name and section
_DYNAMIC_SYMBOLS = 11
_UNDEFINED = 0


def _names(image: mmap.mmap) -> list[str]:
    start, count = _SECTION_TABLE.unpack_from(image)
    sections = [_SECTION.unpack_from(image, start + k * _SECTION.size) for k in range(count)]
    names = []
    for kind, offset, size, link in sections:
        if kind != _DYNAMIC_SYMBOLS:
            continue
        strings = sections[link][1]
        for name, section in _SYMBOL.iter_unpack(image[offset : offset + size]):
            if section != _UNDEFINED:
                end = image.find(b"\0", strings + name)
                names.append(image[strings + name : end].decode(errors="replace"))
    return names


def exported_names(path: Path) -> list[str]:
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise Error(f"{path} is not a shared library: compile a model before loading it")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
            try:
                return _names(image)
            except (struct.error, IndexError, OverflowError):
                raise Error(f"{path} is truncated or corrupt") from None
