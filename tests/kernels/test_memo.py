import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from octstream.kernels.memo import Memo


def test_threads_that_want_one_value_compute_it_once():
    memo, calls, asking = Memo(2), [], threading.Barrier(4)

    def get(_):
        asking.wait()
        return memo.get("key", lambda: calls.append(1) or object())

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(get, range(4)))) == len(calls) == 1


def test_the_least_recently_used_goes_and_a_failure_is_not_kept():
    memo = Memo(2)
    for key in "abac":
        memo.get(key, lambda: "old")
    assert [memo.get(key, lambda: "new") for key in "acb"] == ["old", "old", "new"]
    with pytest.raises(ZeroDivisionError):
        memo.get("d", lambda: 1 / 0)
    assert memo.get("d", lambda: "works") == "works"
