"""What the workbench feeds a model: the caller's feeds, files, photos and notebook arrays, and samples for the rest."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from IPython.core.getipython import get_ipython
from PIL import Image

from nnkit.analysis.files import batched, holds_arrays
from nnkit.analysis.photos import Preprocessing, Slot, read_photo
from nnkit.errors import InputError
from nnkit.frontends.model import Model, TensorSpec
from nnkit.ir import Array
from nnkit.runtime.arrays import read_arrays
from nnkit.runtime.feeds import to_datum

SAMPLE, GIVEN = "sample", "given feed"


@dataclass(frozen=True, eq=False)
class Photo:
    image: Image.Image
    slot: Slot
    how: Preprocessing


@dataclass(frozen=True, eq=False)
class Inputs:
    """Frozen, so that a result can say which inputs it is of."""

    model: Model
    given: tuple[Mapping[str, Any], ...] = ()
    position: int = 0
    """Which of the given feeds is in use."""
    seed: int = 0
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The open dimensions that the user has set."""
    offers: Mapping[tuple[str, str], Any] = field(default_factory=dict)
    """Arrays and photos, by input and origin. One that the user has turned away from stays on offer."""
    chosen: Mapping[str, str] = field(default_factory=dict)
    """The origin that the user chose for an input."""

    def spec(self, name: str) -> TensorSpec:
        return next(spec for spec in self.model.inputs if spec.name == name)

    def origins(self, name: str) -> list[str]:
        given = [GIVEN] if self.given and name in self.given[self.position] else []
        return [*given, SAMPLE, *(origin for input, origin in self.offers if input == name)]

    def origin(self, name: str) -> str:
        origins = self.origins(name)
        return self.chosen[name] if self.chosen.get(name) in origins else origins[0]

    def photo(self, name: str) -> Photo | None:
        offer = self.offers.get((name, self.origin(name)))
        return offer if isinstance(offer, Photo) else None

    @cached_property
    def _real(self) -> dict[str, Any]:
        """The values that are not samples."""
        real = dict(self.given[self.position]) if self.given else {}
        if self.chosen:  # the user's answer to a misnamed feed
            real = {
                spec.name: real[spec.name] for spec in self.model.inputs + self.model.defaulted if spec.name in real
            }
        for spec in self.model.inputs:
            if (origin := self.origin(spec.name)) == SAMPLE:
                real.pop(spec.name, None)
            elif photo := self.photo(spec.name):
                real[spec.name] = photo.slot.array(photo.image, photo.how, self.sizes)
            elif origin != GIVEN:
                real[spec.name] = self.offers[spec.name, origin]
        return real

    def _bound(self, spec: TensorSpec) -> dict[str, int]:
        shape = getattr(self._real.get(spec.name), "shape", ())
        return {name: size for name, size in zip(spec.shape or (), shape) if isinstance(name, str)}

    @cached_property
    def _completed(self) -> tuple[Mapping[str, Any], Mapping[str, int]]:
        dims = {**self.sizes, **{name: n for spec in self.model.inputs for name, n in self._bound(spec).items()}}
        if all(spec.name in self._real for spec in self.model.inputs):
            return self._real, dims
        samples = self.model.sample_inputs(self.seed, dims)
        samples.update(self._real)
        return samples, samples.dims

    @property
    def feed(self) -> Mapping[str, Any]:
        return self._completed[0]

    @property
    def dims(self) -> Mapping[str, int]:
        """The size of each open dimension."""
        return self._completed[1]

    @property
    def feeds(self) -> list[Mapping[str, Any]]:
        """All that a judgement of accuracy can use: every given feed, unless the user has chosen something else."""
        if not self.given or any(self.origin(spec.name) != GIVEN for spec in self.model.inputs):
            return [self.feed]
        return [*self.given[self.position :], *self.given[: self.position]]

    @property
    def summary(self) -> str:
        numbered = {GIVEN: f"feed {self.position + 1}", SAMPLE: f"sample {self.seed}"}
        origins = (self.origin(spec.name) for spec in self.model.inputs)
        return ", ".join(dict.fromkeys(numbered.get(origin, origin) for origin in origins))

    def same_as(self, other: Inputs) -> bool:
        mine, theirs = self.feed, other.feed
        return self is other or (
            self.model is other.model
            and mine.keys() == theirs.keys()
            and all(mine[name] is theirs[name] or np.array_equal(mine[name], theirs[name]) for name in mine)
        )

    def choosing(self, name: str, origin: str) -> Inputs:
        if origin in (arrays := notebook_arrays(self.spec(name))):
            return self.offering(name, origin, arrays[origin].copy())
        return replace(self, chosen={**self.chosen, name: origin})

    def offering(self, name: str, origin: str, offer: Array | Photo) -> Inputs:
        spec = self.spec(name)
        if not isinstance(offer, Photo):
            offer = batched(spec, offer)
            to_datum(spec, offer)
        return replace(self, offers={**self.offers, (name, origin): offer}, chosen={**self.chosen, name: origin})

    def preprocessing(self, name: str, **changes: str) -> Inputs:
        photo = self.photo(name)
        assert photo
        return self.offering(name, self.origin(name), replace(photo, how=replace(photo.how, **changes)))

    def resizing(self, dim: str, size: int) -> Inputs:
        """An input whose array contradicts the new size turns to a sample. A photo is fitted again."""
        misfits = [
            s.name for s in self.model.inputs if self._bound(s).get(dim, size) != size and not self.photo(s.name)
        ]
        return replace(self, sizes={**self.sizes, dim: size}, chosen={**self.chosen, **dict.fromkeys(misfits, SAMPLE)})

    def reading(self, name: str, file: str, data: bytes) -> Inputs:
        """With a file for one input. A `.npz` file fills every input that it names."""
        if not holds_arrays(file):
            photo, slot = read_photo(file, data), Slot.of(self.spec(name))
            if slot is None:
                raise InputError(f"a picture does not fit input {self.spec(name)}; give it a .npy or .npz file")
            return self.offering(name, file, Photo(photo, slot, slot.usual))
        arrays = read_arrays(file, data)
        named = [spec.name for spec in self.model.inputs if spec.name in arrays]
        if not named and len(arrays) != 1:
            raise InputError(f'"{file}" holds {", ".join(arrays) or "nothing"}, but the input is "{name}"')
        inputs = self
        for input in named or [name]:
            inputs = inputs.offering(input, file, arrays[input] if named else next(iter(arrays.values())))
        return inputs


def notebook_variables[T](kind: type[T]) -> dict[str, T]:
    """Those of one type, as "notebook: x"."""
    shell = get_ipython()
    variables = list(shell.user_ns.items()) if shell else []
    return {f"notebook: {name}": value for name, value in variables if isinstance(value, kind) and name[0] != "_"}


def notebook_arrays(spec: TensorSpec) -> dict[str, Array]:
    """Those that have an input's rank, or would with a batch axis."""
    arrays = notebook_variables(np.ndarray).items()
    return {name: array for name, array in arrays if spec.shape is None or len(spec.shape) - array.ndim in (0, 1)}
