"""What every kind of result shares."""

import html
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from torch import Tensor

from rate_torch._base.storage import DAMAGED, load_state, save_state
from rate_torch.views.text import text_table

if TYPE_CHECKING:
    import pandas as pd

#: The version of the stored form of results.
FORMAT = 2

#: The rows of a result's table that are printed.
SHOWN = 10


def place_of(output: int | None, outputs: Sequence[int]) -> int:
    """Return where the model's output with this number stands among those explained. By default it is the first."""
    if output is not None and output not in outputs:
        raise ValueError(f"Output {output} was not explained. Choose from {list(outputs[:20])}.")
    return 0 if output is None else outputs.index(output)


def per_pixel(values: Tensor, membership: Tensor, shape: Sequence[int]) -> Tensor:
    """Spread each feature's value evenly over its columns, and add up the channels."""
    if len(shape) not in (2, 3):
        raise ValueError(
            f"A row of X had shape {tuple(shape)}, which is no image. Explain rows of shape (height, width) or "
            "(channels, height, width)."
        )
    owner, column = membership
    per_column = values.new_zeros(math.prod(shape)).index_add_(0, column, (values / owner.bincount())[owner])
    return per_column.reshape(-1, *shape[-2:]).sum(0)


@dataclass(frozen=True, eq=False, repr=False)
class Result(ABC):
    """The frozen answer to one question. Its tensors are on the CPU."""

    @abstractmethod
    def to_frame(self) -> "pd.DataFrame":
        """Return the result as a table."""

    def save(self, path: str | Path) -> None:
        """Write the result as safetensors with JSON metadata. An interrupted write leaves an older file whole."""
        save_state(self.state_dict(), path)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a file that :meth:`save` wrote, in this release or an earlier one."""
        try:
            return cls.from_state_dict(load_state(path))
        except TypeError as error:  # a member is missing
            raise ValueError(DAMAGED.format(path)) from error

    def state_dict(self) -> dict[str, Any]:
        """Return the result as tensors and plain values, which ``torch.load(weights_only=True)`` accepts."""
        return {"format": FORMAT, "kind": type(self).__name__, **vars(self)}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> Self:
        """Rebuild a result from :meth:`state_dict`."""
        if state["format"] > FORMAT:
            raise ValueError(
                f"This result has format {state['format']}, and this rate_torch reads up to {FORMAT}. Upgrade it."
            )
        # Format 2 added the other kinds, and the members of RateResult that have defaults.
        if (kind := state.get("kind", "RateResult")) != cls.__name__:
            raise ValueError(f"This is a saved {kind}, not a {cls.__name__}. Open it with rate_torch.{kind}.load.")
        values = {field.name: state[field.name] for field in fields(cls) if field.name in state}
        values |= {name: value.cpu() for name, value in values.items() if isinstance(value, Tensor)}
        return cls(**values)

    def __repr__(self) -> str:
        return "\n".join([*self._heading(), self._text()]).rstrip()

    def _repr_html_(self) -> str:
        table = self._summary().head(SHOWN).to_html(index=False, float_format="{:.4g}".format)
        return "".join(f"<p>{html.escape(line)}</p>" for line in self._heading()) + table

    @abstractmethod
    def _heading(self) -> list[str]:
        """Return the lines that stand above the table."""

    def _summary(self) -> "pd.DataFrame":
        return self.to_frame()

    def _text(self) -> str:
        return text_table(self._summary(), SHOWN)
