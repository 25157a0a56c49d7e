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

    A curve has a log-probability for each row of each column, and after the last row one for "there is none".
    """

    def __init__(self, widths: Sequence[int], curves: int, maps: int) -> None:
        super().__init__()
        self.curves, self.channels = curves, curves + maps
        self.first = _convolution(1, widths[0], (4, 8), stride=CELL, padding=(1, 2))
        self.down = nn.ModuleList(_convolution(a, b, stride=2) for a, b in pairwise(widths))
        self.encode = nn.ModuleList(_convolution(width, width) for width in widths)
        self.up = nn.ModuleList(_convolution(b, a, 1) for a, b in pairwise(widths))
        self.decode = nn.ModuleList(_convolution(width, width) for width in widths)
        self.last = nn.Conv2d(widths[0], self.channels * CELL[0] * CELL[1], 1)
        nn.init.constant_(self.last.bias, -3.0)

    def forward(self, image: Tensor) -> Tensor:
        """(picture, column of cells, row of cells, channel × cell), which is how the kernels like it too."""
        x, skips = self.first(image).relu(), []
        for level, encode in enumerate(self.encode):
            x = self.down[level - 1](x).relu() if level else x
            skips.append(x := (encode(x) + x).relu())
        for level in reversed(range(len(self.decode))):
            if level < len(self.up):
                x = (functional.interpolate(self.up[level](x), scale_factor=2.0) + skips[level]).relu()
            x = (self.decode[level](x) + x).relu()
        return self.last(x).permute(0, 2, 3, 1)

    def unpack(self, packed: Tensor) -> tuple[Tensor, Tensor]:
        """The curves and the maps, each (picture, channel, column, row). `segment.networks` does the same."""
        count, columns, rows, _ = packed.shape
        x = packed.reshape(count, columns, rows, self.channels, *CELL).permute(0, 3, 1, 4, 2, 5)
        x = x.reshape(count, self.channels, columns * CELL[0], rows * CELL[1])
        curves, maps = x.split([self.curves, self.channels - self.curves], dim=1)
        return functional.pad(curves, (0, 1)).log_softmax(3), maps
