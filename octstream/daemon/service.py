"""The daemon: its parts, their threads, and the order in which they start and stop.

A frame goes source → inbox → recorder (raw store) → scheduler → worker (enhanced store) → publisher.
"""

import gc
import threading
import time
from contextlib import ExitStack
from typing import Any

import zmq

from octstream.daemon import systemd
from octstream.daemon.aiming import Aiming
from octstream.daemon.inbox import Inbox
from octstream.daemon.keeper import Keeper
from octstream.daemon.logs import log
from octstream.daemon.metrics import Metrics
from octstream.daemon.preview import Previews
from octstream.daemon.publisher import Publisher
from octstream.daemon.recall import recall
from octstream.daemon.recorder import Recorder
from octstream.daemon.schedule import Scheduler
from octstream.daemon.settings import Settings
from octstream.daemon.threads import Threads
from octstream.daemon.web import Monitor
from octstream.daemon.worker import Worker
from octstream.kernels.cores import cores
from octstream.pipeline.recipe import Recipe
from octstream.pipeline.warm_up import warm_up_apart
from octstream.sources.opening import open_source
from octstream.store.catalogue import Catalogue
from octstream.store.folder import StoreFolder
from octstream.viewer.server import WebServer, read_token
from octstream.wire.keys import AllowList
from octstream.wire.messages import Refusal

TICK_S = 0.1
STUCK_S = 20.0  # a write that takes this long has hung


class Service:
    """Takes the store and the ports when it is made, or raises InputError. `run` serves until `stop`."""

    def __init__(self, settings: Settings, recipe: Recipe) -> None:
        self.settings, self._recipe = settings, recipe
        self.ready = threading.Event()
        self._stop_asked = False
        self._threads = Threads(lambda: self._stop_asked)
        self.metrics, self._inbox, self._scheduler = Metrics(), Inbox(), Scheduler()
        with ExitStack() as resources:
            self.stores = StoreFolder(settings.store)
            resources.callback(self.stores.close)
            self.web = resources.enter_context(WebServer(settings.http, settings.token_file, settings.allow_host))
            # For what a subscriber missed. One that has a key is known already.
            self._token = read_token(settings.token_file) if settings.token_file and not settings.keys else None
            resources.callback((context := zmq.Context()).destroy)
            if allow := AllowList(context, settings.keys) if settings.keys else None:
                resources.callback(allow.close)
            self._publisher = Publisher(context, settings.publish, self.stores, allow)
            resources.callback(self._publisher.close)
            source_allow = None if settings.plain_source else allow
            self._source = open_source(
                settings.source, context, self.stores.folder, pull=settings.pull, allow=source_allow
            )
            resources.callback(self._source.close)

            self.previews = Previews(self._publisher, self.metrics)
            self._aiming = Aiming(recipe, self._publisher, self.previews, self.metrics)
            warn_bytes = settings.warn_free_gb * 1e9
            self._keeper = Keeper(self.stores, self._scheduler, self._publisher, self.metrics, warn_bytes)
            parts = self._inbox, self._scheduler, self.previews, self.metrics, self._keeper.wake
            self._recorder = Recorder(self.stores, recipe, settings.idle, *parts)
            self._recorder.resume()
            self._resources = resources.pop_all()
        self.status = self._sample()  # the fields of the last `status` message

        seen = self.ready.is_set, self.problem, lambda: self.status, self.previews.newest
        self._monitor = Monitor(settings.source, self._scheduler, self.metrics, *seen)

    def volumes(self) -> list[dict[str, Any]]:
        """The fields of a `volume` message for each store, newest first."""
        return Catalogue(self.stores.folder).volumes()

    def stop(self) -> None:
        """Safe in a signal handler, since it takes no lock."""
        self._stop_asked = True

    def run(self) -> bool:
        """Serve until stopped. Returns whether all went well, and all that was received is on the disk."""
        deafen, drain, rest = threading.Event(), threading.Event(), threading.Event()
        workers: list[threading.Thread] = []
        with self._threads, self._resources:
            http = self._threads.start("http", lambda: self._monitor.serve(self.web, self.stores.folder))
            receiver = self._threads.start("receiver", lambda: self._receive(deafen))
            recorder = self._threads.start("recorder", lambda: self._recorder.run(drain))
            keeper = self._threads.start("keeper", lambda: self._keeper.run(rest))
            previews = self._threads.start("previews", lambda: self.previews.run(rest))
            self._threads.start("recall", lambda: recall(self._publisher, self.stores.folder, self._token, deafen))
            self._threads.start("warm-up", lambda: workers.extend(self._warm_up()), lasting=False)  # frames are stored
            self._supervise()

            self.stop()
            log.info("stopping")
            systemd.notify("STOPPING=1")
            self._scheduler.stop()
            deafen.set()
            receiver.join(5)
            self._inbox.unblock()  # only a failed disk keeps the inbox full for so long
            receiver.join()
            drain.set()
            recorder.join()
            deadline = time.monotonic() + 2
            for worker in workers:
                worker.join(max(deadline - time.monotonic(), 0))  # an unfinished slice is computed at the next start
            rest.set()
            self.web.stop()
            self._keeper.wake()
            keeper.join()
            previews.join()
            http.join(2)  # an export for a download may take longer, and is not waited for
        if self._recorder.unstored:
            log.error("messages were lost, because the disk did not take them", messages=self._recorder.unstored)
        log.info("stopped", unfinished=len(self._scheduler.volumes()))
        return not (self._threads.dead or self._recorder.unstored or self.metrics.problem)

    def _warm_up(self) -> list[threading.Thread]:
        notice = "compiling the kernels: only the first start does, for up to a minute"
        warm_up_apart(self._recipe, lambda: log.info(notice))
        threads = self.settings.threads or cores()
        gc.freeze()  # or each full collection would walk numba's objects, and stall the frames
        worker = Worker(self._scheduler, self._publisher, self.previews, self.metrics)
        workers = [self._threads.start(f"worker-{n}", lambda: worker.run(self._keeper.wake)) for n in range(threads)]
        for n in range(self._aiming.threads(threads)):
            workers.append(self._threads.start(f"aiming-{n}", lambda: self._aiming.run(lambda: self._stop_asked)))
        self.ready.set()
        systemd.notify("READY=1")
        where = {"viewer": self.web.url, "source": self.settings.source, "publish": self.settings.publish}
        log.info("ready", **where, store=str(self.stores.folder), method=self._recipe.method, threads=threads)
        return workers

    def _receive(self, stop: threading.Event) -> None:
        spent = time.thread_time()
        for message in self._source.messages(stop):
            if isinstance(message, Refusal):
                self.metrics.count("refused")
                log.warning("message refused", cause=message.cause)
            elif message.record:
                self._inbox.put(message)
            else:
                self._aiming.offer(message)
            del message  # it may be large, and the next may be hours away
            before, spent = spent, time.thread_time()  # the clock would count the wait for the scanner
            self.metrics.observe("receive", spent - before)

    def _supervise(self) -> None:
        status_at, was_ready = 0.0, False
        while not (self._stop_asked or self._threads.dead):
            self._scheduler.tick()
            now = time.monotonic()
            if now >= status_at or was_ready != self.ready.is_set():
                status_at, was_ready = now + 1 - TICK_S / 2, self.ready.is_set()
                self.status = self._sample()
                self._publisher.send("status", self.status)
                if now - self._recorder.heartbeat < STUCK_S:
                    systemd.notify(f"WATCHDOG=1\nSTATUS={self.status['problem'] or 'serving'}")
            time.sleep(TICK_S)

    def problem(self) -> str | None:
        if self._threads.dead:
            return f"the thread {self._threads.dead} has failed"
        if time.monotonic() - self._recorder.heartbeat > STUCK_S:
            return "the store's disk does not answer"
        return self.metrics.problem or ("stopping" if self._stop_asked else None if self.ready.is_set() else "starting")

    def _sample(self) -> dict[str, Any]:
        volumes, problem = self._scheduler.volumes(), self.problem()
        return self.metrics.sample(
            healthy=problem is None,
            problem=problem,
            backlog=sum(volume.backlog for volume in volumes),
            unstored=self._recorder.unstored,
            open=sum(not volume.sealed for volume in volumes),
            free_bytes=self._keeper.free_bytes,
            disk_low=self._keeper.disk_low,
        )
