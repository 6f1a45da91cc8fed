"""Nested loop counters."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal, Value


class Loops:
    """Adds to `m` one counter for each of `lasts` (turns less one), the innermost first.

    `start` goes to the first turn of every loop, and `advance` to the next turn. `lasts` must hold
    still from `start` on.
    """

    def __init__(self, m: Module, lasts: Sequence[Value]) -> None:
        self.start = Signal(name="loops_start")
        self.advance = Signal(name="loops_advance")
        self._at_end = [Signal(name="at_end", reset_less=True) for _ in lasts]
        for depth, (last, at_end) in enumerate(zip(lasts, self._at_end)):
            # Counting from 1 gives `at_end` a cycle early, so that it can be a flip-flop.
            next_turn = Signal(len(last), reset_less=True)
            turns = self.advance & self.ends(depth)
            with m.If(self.start | turns & at_end):
                m.d.sync += [next_turn.eq(1), at_end.eq(last == 0)]
            with m.Elif(turns):
                m.d.sync += [next_turn.eq(next_turn + 1), at_end.eq(next_turn == last)]

    def ends(self, count: int) -> Value:
        """Whether the `count` innermost loops are all on their last turn."""
        return Cat(self._at_end[:count]).all()

    def on_last_turn(self, depth: int) -> Value:
        return self._at_end[depth]

    @property
    def last(self) -> Value:
        return self.ends(len(self._at_end))

    def choose(self, values: Sequence[Value], first: int = 0) -> Value:
        """The value of the loop that advances next; `values[0]` is loop `first`'s."""
        chosen = values[-1]
        for depth in reversed(range(len(values) - 1)):
            chosen = Mux(self._at_end[first + depth], chosen, values[depth])
        return chosen
