"""A volume in the daemon's hands: its store, its job, and which of its slices are due."""

import time
from collections.abc import Iterable

from octstream.daemon.logs import log
from octstream.model.errors import InputError
from octstream.model.outputs import Slice
from octstream.pipeline.job import Job
from octstream.pipeline.recipe import Recipe
from octstream.store.writer import VolumeWriter
from octstream.wire.messages import Reply

NEIGHBOUR_WAIT_S = 1.0  # then a slice is computed with the window that it has
REPEAT_WAIT_S = 10.0  # longer while other frames come, since a scanner may repeat whole passes
GONE = "its store was moved, deleted or damaged before it was finished"


class LiveVolume:
    """The scheduler's lock guards `waiting`, `ready` and `running`. A stale slice is in one of the first two."""

    def __init__(self, store: VolumeWriter, recipe: Recipe, *, resumed: bool = False) -> None:
        """A volume that is `resumed` goes on with its store's recipe. The daemon's can only lend it a user's model."""
        self.store, self.name = store, store.path.name
        self.last_frame = time.monotonic()
        self.last_work: float | None = None  # None while the job's cache is empty
        self.abandoned = False  # its store was removed
        self.fault: OSError | None = None  # from the last attempt at a slice
        self.paused_until = 0.0
        self.end_replies: list[Reply] = []  # owed at the next sync; the store's lock guards them
        self._is_closed = False
        self.waiting: dict[int, float] = {}  # for neighbours or repeats, and since when
        self.ready: set[int] = set()
        self.running: set[int] = set()
        self._short: dict[int, float] = {}  # indices that expect more repeats, and when each had its last
        self._job: Job | None = None
        self._unusable = ""
        try:
            recipe = Recipe.restore(*store.record(), recipe.segmenter) if resumed else recipe
            self._job = Job(recipe, store.acquisition, store)
        except Exception as error:  # whatever is wrong with the recipe, the frames are kept
            self._unusable = str(error)
            log.error("a volume is stored raw only", path=self.name, cause=self._unusable)

    @property
    def sealed(self) -> bool:
        return self.store.attributes["sealed"]

    @property
    def backlog(self) -> int:
        return len(self.waiting) + len(self.ready) + len(self.running)

    def reply_when_synced(self, reply: Reply) -> None:
        with self.store.lock:
            self.end_replies.append(reply)
            if self._is_closed:
                self.close()

    def close(self) -> None:
        """It is finished or abandoned, so no sync will follow."""
        with self.store.lock:
            self._is_closed = True
            while self.end_replies:
                self.end_replies.pop()(GONE if self.abandoned else None)

    def can_start(self, index: int) -> bool:
        return index in self.ready and index not in self.running and time.monotonic() >= self.paused_until

    def affected(self, index: int) -> Iterable[int]:
        return self._job.affected(index) if self._job else ()

    def compute(self, index: int) -> Slice:
        if self._job is None:
            raise InputError(self._unusable)
        return self._job.compute(index)

    def release(self) -> None:
        self.last_work = None
        if self._job:
            self._job.release()

    def expect(self, index: int, repeats: int, now: float) -> None:
        if self.store.count(index) < repeats:
            self._short[index] = now
        else:
            self._short.pop(index, None)

    def due(self, candidates: Iterable[int], now: float) -> list[int]:
        """The waiting slices among these that are worth computing now."""
        if self.sealed or self._job is None:
            return sorted(candidates)
        if self._job.awaits_dictionary:
            return []
        if now - self.last_frame > NEIGHBOUR_WAIT_S:
            return sorted(candidates)

        def short(index: int) -> bool:
            return index in self._short and now - self._short[index] < REPEAT_WAIT_S

        if self._job.learns and any(map(short, reversed(self._short))):  # any repeat may change the dictionary
            return []
        held, reach = self.store.held(), self._job.reach
        expected = self.store.attributes["expected"] or 0
        stop = expected if expected >= self.store.extent else self.store.extent + reach

        def is_due(index: int) -> bool:
            window = range(max(index - reach, 0), min(index + reach + 1, stop))
            if any(map(short, window)):
                return False
            return all(neighbour in held for neighbour in window) or now - self.waiting[index] > NEIGHBOUR_WAIT_S

        return sorted(filter(is_due, candidates))
