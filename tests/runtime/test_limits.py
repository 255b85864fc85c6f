import threading
import time

import pytest

from pgmlang.base.errors import NotApplicable
from pgmlang.base.units import parse_bytes, parse_seconds
from pgmlang.inference.context import Budget, OutOfTime
from pgmlang.runtime.budgets import available_cores, available_memory
from pgmlang.runtime.running import Run


def test_units():
    assert [parse_bytes(text) for text in ("48MB", "1.5 gb", 1000)] == [48 << 20, 3 << 29, 1000]
    assert [parse_seconds(text) for text in ("20s", "500ms", "2min", 3)] == [20, 0.5, 120, 3]


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/pod/box", "pod/memory.max"), ("4:memory:/elsewhere", "memory/memory.limit_in_bytes")],
)
def test_a_containers_limit_is_respected(tmp_path, membership, file):
    for path, text in (("proc/self/cgroup", membership), (f"sys/fs/cgroup/{file}", "123456789")):
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(text + "\n")
    assert available_memory(tmp_path) == 123456789


def test_work_on_threads_comes_back_in_order():
    both = threading.Barrier(2, timeout=30)

    def square(number):
        both.wait()
        return number * number

    assert list(Run(Budget(1, threads=2), None).map(square, range(6))) == [0, 1, 4, 9, 16, 25]


def test_a_failure_stops_the_other_threads():
    run = Run(Budget(1, threads=2), None)

    def work(number):
        while number:
            run.checkpoint()
        raise OutOfTime

    with pytest.raises(OutOfTime):
        list(run.map(work, range(2)))


def test_a_thousand_threads_are_not_started():
    run = Run(Budget(1, threads=1000), None)
    workers = set(run.map(lambda _: time.sleep(0.001) or threading.get_ident(), range(200)))
    assert len(workers) <= 2 * available_cores()


def test_a_thread_that_cannot_start_is_a_clear_error(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.raises(NotApplicable, match="another thread"):
        list(Run(Budget(1, threads=2), None).map(abs, range(2)))
