"""The verdict on each scan of a set, and on a volume that is spoiled in each way."""

from collections import Counter
from collections.abc import Iterator

from octstream.model.verdicts import REASONS, VERDICTS
from octstream.simulate.spoiling import SPOILERS
from octstream.tasks.quality.sets import DataSet, Figures, Setting, read


def figures(data: DataSet, setting: Setting) -> Iterator[tuple[str, Figures]]:
    """Counts of scans for each verdict and reason. For a volume, the reasons count slices."""
    if data.is_volume:
        volume = data.volume()
        for name, spoil in {"as it is": lambda scan: scan, **SPOILERS}.items():
            report = setting.run(spoil(volume)).report
            yield name, _row(Counter({report.verdict: 1} | {key: len(some) for key, some in report.flagged.items()}))
    else:
        scans = (pair.noisy for pair in data.pairs()) if data.cases else map(read, data.scans)
        yield (
            "",
            _row(Counter(word for result in map(setting.run, scans) for word in (result.verdict, *result.reasons))),
        )


def _row(counts: Counter[str]) -> Figures:
    return {word: counts[word] for word in (*VERDICTS, *REASONS)}
