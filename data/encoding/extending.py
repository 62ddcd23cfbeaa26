"""Extends a fleet's encoding by declared columns, so that its model predicts as it did.

An extension is a schema. Only the agents know the encoding, so each applies it for itself, and all
pass over the same parts of it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter, ValidationError

from peergrad.base.arrays import Array, Ints
from peergrad.base.errors import InputError
from peergrad.data.encoding import Encoding
from peergrad.data.encoding.parts import Number, OneHot, Part, Time
from peergrad.data.encoding.schema import declared_part, usual_square
from peergrad.data.limits import MAX_CATEGORIES, MAX_FEATURES
from peergrad.data.reading.rows import folded, quoted
from peergrad.data.reading.times import PERIODS_S
from peergrad.data.section import DataSection, DeclaredColumn, Schema
from peergrad.learning.model import LinearModel, Model
from peergrad.learning.neural import Mlp

_SCHEMA: TypeAdapter[dict[str, DeclaredColumn]] = TypeAdapter(Schema)


def extension_text(schema: dict[str, DeclaredColumn]) -> str:
    """As the roster holds it."""
    return _SCHEMA.dump_json(schema, exclude_none=True).decode()


def extended(
    section: DataSection,
    encoding: Encoding,
    extensions: Sequence[str],
    tell: Callable[[str], Any] = lambda _: None,
) -> Encoding:
    """With those of all the fleet's `extensions` that it lacks. `tell` hears of each column."""
    for text in extensions[encoding.extensions :]:
        try:
            schema = _SCHEMA.validate_json(text)
        except ValidationError:
            raise InputError("The fleet's roster extends the encoding in an unknown way.") from None
        names = {folded(name): name for name in encoding.columns}
        parts, norm = {part.column: part for part in encoding.parts}, encoding.mean_square_norm
        for given, declared in schema.items():
            if (name := names.get(folded(given))) is None or not encoding.parts:
                new: Part | str = "the fleet's data has no such column"
            elif name == encoding.label.column:
                new = "it is the label"
            else:
                new = _joined(parts.get(name), declared_part(name, declared, section), encoding)
            if isinstance(new, str):
                tell(f"column {quoted(given)} is not extended: {new}")
                continue
            old = parts.get(new.column)
            norm += usual_square(new, section) - (usual_square(old, section) if old else 0)
            parts[new.column] = new
            tell(f"column {quoted(given)} is extended")
        changes = {"parts": [*parts.values()], "extensions": encoding.extensions + 1}
        changes["mean_square_norm"] = max(norm, 1.0)
        encoding = Encoding.model_validate(encoding.model_dump() | changes)
    return encoding


def _joined(old: Part | None, new: Part, encoding: Encoding) -> Part | str:
    """A part from which the old one's features follow, or else why there is none."""
    if encoding.features + new.width > MAX_FEATURES // 2:
        return "there would be too many features"
    if old is None or (isinstance(old, Number) and not old.factor):
        return new
    if isinstance(old, Number) and isinstance(new, Number):
        return new if encoding.intercept else new.model_copy(update={"centre": old.centre})
    if isinstance(old, OneHot) and isinstance(new, OneHot):
        known = set(map(folded, old.categories))
        more = [word for word in new.categories if folded(word) not in known]
        if old.width + len(more) > MAX_CATEGORIES:
            return f"it would have over {MAX_CATEGORIES:,} categories"
        return OneHot(column=old.column, categories=[*old.categories, *more])
    if isinstance(old, Time) and isinstance(new, Time):
        cycles = [cycle for cycle in PERIODS_S if cycle in (*old.cycles, *new.cycles)]
        return old.model_copy(update={"cycles": cycles, "order": old.order or new.order})
    return "the model has learned it as another type"


@dataclass(frozen=True)
class Carry:
    """From an encoding to an extension of it.

    The old feature `old[k]` equals `scale[k]` times the new feature `new[k]`, plus `shift[k]`.
    The other old features are always zero.
    """

    old: Ints
    new: Ints
    scale: Array
    shift: Array
    width: int  # of a new row

    @classmethod
    def between(cls, before: Encoding, after: Encoding) -> Self:
        places = {key: place for place, key in enumerate(_keys(after))}
        numbers = {part.column: part for part in after.parts if isinstance(part, Number)}
        terms = {
            part.column: (part.factor, part.centre)
            for part in before.parts
            if isinstance(part, Number)
        }
        found = []
        for place, key in enumerate(_keys(before)):
            scale, shift = 1.0, 0.0
            if key and key[0] in terms:
                factor, centre = terms[key[0]]
                if not factor:
                    continue
                now = numbers[key[0]]
                scale, shift = factor / now.factor, (now.centre - centre) * factor
            found.append((place, places[key], scale, shift))
        old, new, scales, shifts = np.array(found).reshape(-1, 4).T
        return cls(old.astype(np.int64), new.astype(np.int64), scales, shifts, after.features)

    def features(self, rows: Array) -> Array:
        """Rows that were encoded before. What the old encoding did not hold is zero."""
        carried = np.zeros((len(rows), self.width))
        carried[:, self.new] = (rows[:, self.old] - self.shift) / self.scale
        return carried

    def estimate(self, model: Model, w: Array) -> Array:
        """The weights that score a new row as the old `model` with `w` scored the old one."""
        if isinstance(model, LinearModel):
            return self._layer(w.reshape(-1, model.features)).ravel()
        if not isinstance(model, Mlp):
            raise InputError("Only a linear model or an mlp can take an extended encoding.")
        matrix, biases = model.layers(w)[0]
        rest = w[matrix.size + biases.size :]
        if model.intercept:  # its biases stand for the weights of the column of ones
            whole = self._layer(np.column_stack([matrix, biases[0]]))
            return np.concatenate([whole[:, :-1].ravel(), whole[:, -1], rest]).astype(w.dtype)
        return np.concatenate([self._layer(matrix).ravel(), biases[0], rest]).astype(w.dtype)

    def _layer(self, matrix: Array) -> Array:
        """Only with an intercept, which comes last, is there any shift."""
        carried = np.zeros((len(matrix), self.width))
        carried[:, self.new] = matrix[:, self.old] * self.scale
        carried[:, -1] += matrix[:, self.old] @ self.shift
        return carried


def _keys(encoding: Encoding) -> list[tuple[str, ...]]:
    """One for each feature. Unlike its name, no other can have it."""
    keys: list[tuple[str, ...]] = [(p.column, name) for p in encoding.parts for name in p.names]
    return keys + [()] * encoding.intercept
