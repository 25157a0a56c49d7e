import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from octstream.daemon.service import Service
from octstream.daemon.settings import Settings
from octstream.daemon.threads import Threads
from octstream.pipeline.recipe import Recipe
from tests.rig import PATIENCE_S, free_address


def test_a_thread_that_the_daemon_did_not_start_fails_it_too(tmp_path):
    source, publish = (f"tcp://{free_address()}" for _ in range(2))
    service = Service(Settings(source=source, publish=publish, http=free_address(), store=tmp_path), Recipe.load())
    with ThreadPoolExecutor(1) as pool:
        served = pool.submit(service.run)
        try:
            assert service.ready.wait(PATIENCE_S) and service.problem() is None
            (thread := threading.Thread(target=sys.exit, name="of-a-library")).start()
            thread.join()
            assert service.problem() == "the thread of-a-library has failed"
            assert served.result(PATIENCE_S) is False
        finally:
            service.stop()


def test_a_thread_may_return_only_when_it_is_meant_to():
    stopping = threading.Event()
    with Threads(stopping.is_set) as threads:
        threads.start("errand", int, lasting=False).join()
        assert threads.dead is None
        threads.start("receiver", int).join()
        assert threads.dead == "receiver"
    with Threads(stopping.is_set) as threads:
        threads.start("receiver", stopping.set).join()
        assert threads.dead is None
