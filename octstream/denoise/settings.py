"""SSR's settings, as a profile holds them. Pairs are (rows, columns); tolerances are in units of the noise's σ."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Size = Annotated[int, Field(ge=1, le=16)]
Blur = Annotated[float, Field(ge=0, le=16)]
Positive = Annotated[float, Field(gt=0, le=1e6)]
Share = Annotated[float, Field(ge=0, le=1)]
Threshold = Annotated[float, Field(ge=0, le=1e6)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Fusion(Section):
    """How much a neighbouring slice counts, pixel by pixel."""

    falloff: Share  # weight of a slice, relative to the next nearer one
    blur: tuple[Blur, Blur]  # of the difference between the slices, before it is squared
    spread: tuple[Blur, Blur]  # after it is squared
    allowance: Threshold  # a difference up to this costs no weight
    tolerance: Positive  # how slowly the weight falls beyond it


class Search(Section):
    """One pass of the non-local average."""

    window: tuple[Annotated[int, Field(ge=1, le=31)], Annotated[int, Field(ge=1, le=79)]]
    step: tuple[Size, Size] = (1, 1)  # between candidates
    widening: Threshold = 0  # columns by which each step across is longer than the last, so that no comb shows
    falloff: tuple[Positive, Positive] | None = None  # Gaussian σ by which a candidate's weight falls with distance
    keep: Annotated[int, Field(ge=1)] | None = None  # J: only this many of the most similar candidates count
    stride: tuple[Size, Size] = (1, 1)  # between the patches that are searched for
    patch: tuple[Size, Size]
    patch_step: tuple[Size, Size] = (1, 1)  # between the pixels of a patch that are compared
    blur: tuple[Blur, Blur] = (0, 0)  # of the image in which patches are compared
    tolerance: Positive
    other_layer: Share  # weight of a candidate from another layer


class Coding(Section):
    """Sparse coding of patches."""

    patch: tuple[Size, Size]
    stride: tuple[Size, Size]
    atoms: Annotated[int, Field(ge=1, le=255)]
    dark_atoms: Annotated[int, Field(ge=1, le=255)]
    sparsity: Annotated[int, Field(ge=1, le=8)]  # F

    @model_validator(mode="after")
    def _covers(self) -> Self:
        if any(stride > side for stride, side in zip(self.stride, self.patch, strict=True)):
            raise ValueError("the stride must not exceed the patch")
        return self


class Published(Section):
    """The method as published: average each slice non-locally, and code the window's results together."""

    coder: Literal["published"]
    fusion: Fusion
    search: Annotated[tuple[Search, ...], Field(max_length=4)]
    coding: Coding


class Learned(Section):
    """The learned coder, which makes the image from the window as it is."""

    coder: Literal["learned"]
    patch: tuple[Size, Size]
    atoms: Annotated[int, Field(ge=16, le=128, multiple_of=16)]
    network: Annotated[int, Field(ge=16, le=256, multiple_of=16)]  # units in each of its two hidden layers
    sparsity: Annotated[int, Field(ge=1, le=32)]  # F: the most atoms that a patch takes
    threshold: Threshold  # the pursuit stops when no atom would add this many σ of a usual window
    falloff: Share  # weight of a slice, relative to the next nearer one
    shrinkage: Annotated[float, Field(ge=0.1, le=10)] = (
        1  # the factor on the ridges that gave the least error in training
    )

    @property
    def cell(self) -> tuple[int, int]:
        return self.patch[0] // 2, self.patch[1] // 2

    @model_validator(mode="after")
    def _halves(self) -> Self:
        if self.patch[0] % 2 or self.patch[1] % 2:
            raise ValueError("the patch's sides must be even")
        return self


SsrSettings = Annotated[Learned | Published, Field(discriminator="coder")]
