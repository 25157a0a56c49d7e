"""The shape of both networks."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from octstream.segment.sampling import CELL


def _convolution(before: int, after: int, size: int | tuple[int, int] = 3, **options: object) -> nn.Module:
    options = {"padding": 1 if size == 3 else 0} | options
    return nn.Sequential(nn.Conv2d(before, after, size, bias=False, **options), nn.BatchNorm2d(after))


class UNet(nn.Module):
    """From a (column, row) picture to so many `curves` and `maps`.

    A curve has log-odds for each row of each column, against "there is none".
    """

    def __init__(self, widths: Sequence[int], curves: int, maps: int) -> None:
        super().__init__()
        self.first = _convolution(1, widths[0], (4, 8), stride=CELL, padding=(1, 2))
        self.down = nn.ModuleList(_convolution(a, b, stride=2) for a, b in pairwise(widths))
        self.encode = nn.ModuleList(_convolution(width, width) for width in widths[1:])
        self.up = nn.ModuleList(_convolution(b, a, 1) for a, b in pairwise(widths))
        self.decode = nn.ModuleList(_convolution(width, width) for width in widths)
        self.last = nn.Conv2d(widths[0], (curves + maps) * CELL[0] * CELL[1], 1)
        nn.init.constant_(self.last.bias, -3.0)

    def forward(self, image: Tensor) -> Tensor:
        """(picture, column of cells, row of cells, channel × cell), which is how the kernels like it too."""
        skips = [x := self.first(image).relu()]
        for down, encode in zip(self.down, self.encode, strict=True):
            x = down(x).relu()
            skips.append(x := (encode(x) + x).relu())
        for level in reversed(range(len(self.decode))):
            if level < len(self.up):
                x = (functional.interpolate(self.up[level](x), scale_factor=2.0) + skips[level]).relu()
            x = (self.decode[level](x) + x).relu()
        return self.last(x).permute(0, 2, 3, 1)
