"""What a run gives."""

from __future__ import annotations

from dataclasses import InitVar, dataclass
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray


class _OnDemand:
    """A field that may be given a function, which is called when the field is first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            raise AttributeError(self._name)  # So the dataclass sees no default.
        fields = vars(instance)
        if callable(value := fields[self._name]):
            value = fields[self._name] = value()
        return value

    def __set__(self, instance: object, value: Any) -> None:
        vars(instance)[self._name] = value


@dataclass(frozen=True)
class Result:
    output: NDArray[Any]
    """The model's first output, with the samples on the first axis."""
    cycles: int
    """From the accelerator's counter, over all launches; 0 on the `numpy` device."""
    report: dict[str, Any] = _OnDemand()  # pyright: ignore[reportAssignmentType]
    if TYPE_CHECKING:
        outputs: dict[str, NDArray[Any]] = {}
        """Every output by its name, in the file's order."""
    else:
        outputs: InitVar = None

    def __post_init__(self, outputs: dict[str, NDArray[Any]] | None = None) -> None:  # noqa: RUF033
        # Not a field, so that a result still has three. Its first value is always `output`.
        named = dict(outputs or {"output": self.output})
        named[next(iter(named))] = self.output
        vars(self)["outputs"] = named

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), (self.output, self.cycles, self.report, self.outputs)
