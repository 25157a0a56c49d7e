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
    edges: Threshold  # how much more is forgiven at an edge, which a slight misalignment turns into a difference
    outside: Positive  # both of them outside the retina, relative to inside


class Search(Section):
    """One pass of the non-local average."""

    window: tuple[Annotated[int, Field(ge=1, le=31)], Annotated[int, Field(ge=1, le=79)]]
    step: tuple[Size, Size] = (1, 1)  # between candidates
    widening: Threshold = 0  # columns by which each step across is longer than the last, so that no comb shows
    falloff: tuple[Positive, Positive] | None = None  # Gaussian σ by which a candidate's weight falls with distance
    keep: Annotated[int, Field(ge=1)] | None = None  # J: only this many of the most similar candidates count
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
    # The rest apply where the window is fused first. Each pair is for the fused window, and for the slice's own part.
    thresholds: tuple[Threshold, Threshold] = (0, 0)  # a coefficient below this is noise
    shares: tuple[Threshold, Threshold] = (1, 0)  # how much of what is left is put back
    detail: tuple[Blur, Blur] = (0, 0)  # atoms are trained on detail of this size and larger

    @model_validator(mode="after")
    def _covers(self) -> Self:
        if any(stride > side for stride, side in zip(self.stride, self.patch, strict=True)):
            raise ValueError("the stride must not exceed the patch")
        return self


class Background(Section):
    """Where the image is smoothed and not reconstructed."""

    blur: tuple[Blur, Blur]  # in cells of 4 rows by one strip
    dim: tuple[
        Threshold, Positive
    ]  # brightness at which tissue begins, and how much more makes it whole; the peak is 1
    detail: tuple[Positive, Positive]  # the same for a departure from the background, in σ
    texture: Positive = 2  # background texture this much stronger than noise is half kept


class SsrSettings(Section):
    # "search" averages each slice non-locally and codes the T results together, as published. "fuse" fuses the
    # window, averages that once, and codes what the average lost.
    first: Literal["fuse", "search"]
    fusion: Fusion
    search: Annotated[tuple[Search, ...], Field(max_length=4)]
    coding: Coding
    background: Background | None = None  # without it, every patch of the frame is reconstructed
