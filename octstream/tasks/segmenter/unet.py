"""The shape of both networks."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_CELL = 2, 4  # the columns and rows that the first layer takes in one step, and that the last gives back


def _convolution(before: int, after: int, size: int | tuple[int, int] = 3, **options: object) -> nn.Module:
    options = {"padding": 1 if size == 3 else 0} | options
    return nn.Sequential(nn.Conv2d(before, after, size, bias=False, **options), nn.BatchNorm2d(after))  # type: ignore[arg-type]


class UNet(nn.Module):
    """From a (column, row) picture to `curves` and `maps`.

    A curve has a log-probability for each row of each column, and after the last row one for "there is none".
    """

    def __init__(self, widths: Sequence[int], curves: int, maps: int) -> None:
        super().__init__()
        self.curves, self.channels = curves, curves + maps
        self.first = _convolution(1, widths[0], (4, 8), stride=_CELL, padding=(1, 2))
        self.down = nn.ModuleList(_convolution(a, b, stride=2) for a, b in pairwise(widths))
        self.encode = nn.ModuleList(_convolution(width, width) for width in widths)
        self.up = nn.ModuleList(_convolution(b, a, 1) for a, b in pairwise(widths))
        self.decode = nn.ModuleList(_convolution(width, width) for width in widths)
        self.last = nn.Conv2d(widths[0], self.channels * _CELL[0] * _CELL[1], 1)
        nn.init.constant_(self.last.bias, -3.0)  # type: ignore[arg-type]

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        x, skips = self.first(image - 0.4).relu(), []
        for level, encode in enumerate(self.encode):
            x = self.down[level - 1](x).relu() if level else x
            skips.append(x := (encode(x) + x).relu())
        for level in reversed(range(len(self.decode))):
            if level < len(self.up):
                x = (functional.interpolate(self.up[level](x), scale_factor=2.0) + skips[level]).relu()
            x = (self.decode[level](x) + x).relu()
        count, _, columns, rows = x.shape
        x = self.last(x).reshape(count, self.channels, *_CELL, columns, rows).permute(0, 1, 4, 2, 5, 3)
        curves, maps = x.reshape(count, self.channels, columns * _CELL[0], rows * _CELL[1]).split(
            [self.curves, self.channels - self.curves], dim=1
        )
        return torch.cat([curves, torch.zeros_like(curves[..., :1])], dim=3).log_softmax(3), maps
