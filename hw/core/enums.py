"""Amaranth enumerations, derived from the plain ones that the driver shares."""

import functools
import types
from collections.abc import Mapping
from enum import IntEnum

from amaranth import Mux, Value, ValueLike
from amaranth.lib import enum


class Choice(enum.EnumView):
    """A signal that holds a member of a plain enumeration. Its bits cannot be indexed.

    It compares with that enumeration's members only. Each predicate (a property of the members)
    is an attribute here too, and is high while the signal holds a member of which it is true.
    """

    definition: type[IntEnum]

    def __eq__(self, member: object) -> Value:  # pyright: ignore[reportIncompatibleMethodOverride]
        if not isinstance(member, self.definition):
            raise TypeError(f"{member!r} is not a member of {self.definition.__name__}")
        return self.as_value() == member

    def __ne__(self, member: object) -> Value:  # pyright: ignore[reportIncompatibleMethodOverride]
        return ~self.__eq__(member)

    def __getattr__(self, predicate: str) -> Value:
        if not isinstance(vars(self.definition).get(predicate), property):
            raise AttributeError(f"{self.definition.__name__} has no predicate {predicate!r}")
        members = [member for member in self.definition if getattr(member, predicate)]
        return self.as_value().matches(*members)

    def is_known(self) -> Value:
        """Whether the bits are those of any member."""
        return self.as_value().matches(*self.definition)

    def select(self, cases: Mapping[IntEnum, ValueLike]) -> Value:
        """The case of the member that is held. Every pattern of the bits must have one."""
        bits = self.as_value()
        level = [cases[self.definition(code)] for code in range(1 << len(bits))]
        for bit in bits:
            level = [Mux(bit, odd, even) for even, odd in zip(level[::2], level[1::2])]
        return Value.cast(level[0])


@functools.cache
def shape(definition: type[IntEnum]) -> type[enum.Enum]:
    """The shape whose signals are `Choice`s of `definition`, just wide enough for its members."""

    def add_members(namespace: dict[str, int]) -> None:
        for member in definition:
            namespace[member.name] = member.value

    view = type(f"{definition.__name__}Choice", (Choice,), {"definition": definition})
    options = {"shape": max(definition).bit_length(), "view_class": view}
    return types.new_class(definition.__name__, (enum.Enum,), options, add_members)
