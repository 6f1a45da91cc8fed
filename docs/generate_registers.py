"""Writes registers.md from the definitions that gateware and driver share.

Run it after changing hw/registers.py or hw/isa.py: python docs/generate_registers.py
"""

import ast
import inspect
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType

from hw import isa, registers
from hw.record import Record
from hw.registers import Documented, Register

PAGE = Path(__file__).with_name("registers.md")

_HEAD = """\
# Registers and commands

`python docs/generate_registers.py` writes this page from `hw/registers.py` and `hw/isa.py`, which
the gateware and the driver both import. It describes revision {revision}.

A driver puts a list of commands in the DMA window, writes the window and list registers, sets
`start`, and waits for the interrupt. Fields are unsigned unless they say otherwise, and bytes are
in little-endian order."""


def page() -> str:
    command_format = (
        f"A command takes {isa.COMMAND_BEATS * isa.BEAT_BYTES} bytes. Its top "
        f"{isa.CHECKSUM_BITS} bits make the XOR of all its {isa.CHECKSUM_BITS}-bit pieces equal "
        f"0x{isa.CHECKSUM:X}."
    )
    blocks = [
        _HEAD.format(revision=isa.REVISION),
        *_chapter("Registers", registers),
        *_chapter("Commands", isa, command_format),
    ]
    return "\n\n".join(blocks) + "\n"


def _chapter(title: str, module: ModuleType, *remarks: str) -> Iterator[str]:
    yield f"## {title}"
    yield from (module.__doc__ or "").strip().split("\n\n")[1:]  # the first is for programmers
    yield from remarks
    for name, kind in vars(module).items():
        if not inspect.isclass(kind) or kind.__module__ != module.__name__ or kind is Documented:
            continue
        if issubclass(kind, (Documented, Record)):
            yield f"### {name}"
            # A class that has no docstring of its own is given one by `dataclass` or `Enum`.
            if kind.__doc__ and not kind.__doc__.startswith((f"{name}(", "An enumeration")):
                yield inspect.cleandoc(kind.__doc__)
            yield from _members(kind) if issubclass(kind, Documented) else _fields(kind)
    yield f"### Constants of the {title.lower()}"
    yield _table(("Name", "Value", "Meaning"), _constants(module))


def _members(kind: type[Documented]) -> Iterator[str]:
    heading, style = ("Offset", "0x{:02X}") if kind is Register else ("Value", "{}")
    rows = ((style.format(member.value), f"`{member.name}`", member.doc) for member in kind)
    yield _table((heading, "Name", "Meaning"), rows)


def _fields(kind: type[Record]) -> Iterator[str]:
    base = kind.__mro__[1]
    inherited = len(base.layout())
    if inherited:
        yield f"Follows the fields of [{base.__name__}](#{base.__name__.lower()})."
    rows = []
    for name, offset, width, doc, _ in kind.layout()[inherited:]:
        bits = f"{offset + width - 1}:{offset}" if width > 1 else str(offset)
        rows.append((bits, f"`{name}`", doc))
    yield _table(("Bits", "Field", "Meaning"), rows)


def _constants(module: ModuleType) -> Iterator[tuple[str, str, str]]:
    """Those that have a docstring under them."""
    body = ast.parse(inspect.getsource(module)).body
    for statement, following in zip(body, body[1:]):
        if isinstance(statement, ast.Assign) and isinstance(following, ast.Expr):
            name = ast.unparse(statement.targets[0])
            meaning = " ".join(ast.literal_eval(following.value).split())
            yield f"`{name}`", f"`{getattr(module, name)}`", meaning


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
