"""Compiled models: the .xnr file. Private to the package; it needs NumPy alone.

A file holds integer networks, and no commands. Those are emitted for the batch at hand, which
keeps a file valid for later gateware. `names` says how they are stored.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from host import files
from host.api.model import Model
from host.errors import XnoriteError
from host.ir.network import Network
from host.ir.signature import Signature
from host.xnr import checks, container, names
from hw.config import Config

_Root = TypeVar("_Root")


@dataclasses.dataclass(frozen=True)
class Compiled:
    signature: Signature
    config: Config
    from_pixels: Network
    from_own_input: Network


_COMPILED = names.stored("xnr.Compiled", Compiled, "signature config from_pixels from_own_input")


def write(path: Path, model: Model, config: Config) -> None:
    compiled = Compiled(model._signature, config, model._network(True), model._network(False))
    contents = container.encode(compiled, (_COMPILED, *names.TYPES))
    # Better to fail here than on the board.
    _decode(path, contents, _COMPILED, _check)
    files.write(path, container.seal(contents))


def read(path: Path) -> Model:
    compiled = read_root(path, _COMPILED, _check)
    networks = {True: compiled.from_pixels, False: compiled.from_own_input}
    return Model(compiled.signature, networks=networks, config=compiled.config)


def read_root(path: Path, kind: names.Stored, check: Callable[[_Root], None]) -> _Root:
    """Reads a file that holds a `kind`, which `check` refuses by raising."""
    return _decode(path, container.unseal(path), kind, check)


def _decode(
    path: Path, contents: bytes, kind: names.Stored, check: Callable[[_Root], None]
) -> _Root:
    try:
        if not contents.startswith(b'{"%s"' % kind.name.encode()):
            raise ValueError("`xnorite run` takes compiled models, and `xnorite replay` replays")
        root = container.decode(contents, (kind, *names.TYPES))
        check(root)
    except Exception as error:  # The checksum was right, so the contents may be anything at all.
        what = "compiled model" if kind is _COMPILED else kind.kind.__name__.lower()
        cause = str(error)[:300] or type(error).__name__
        raise XnoriteError(f"{path} is not a valid {what}: {cause}") from error
    return root


def _check(compiled: Compiled) -> None:
    signature = compiled.signature
    checks.check_signature(signature)
    checks.check_network(compiled.from_pixels, signature.shape, "uint8")
    checks.check_network(compiled.from_own_input, signature.shape, signature.dtype)
