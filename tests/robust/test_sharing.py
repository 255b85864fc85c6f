"""A model gives the same answers when threads share it, and after Ctrl-C."""

import contextlib
import inspect
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import pgmlang
from tests.robust.families import QUESTIONS

pytestmark = pytest.mark.usefixtures("interpreted")
each_family = pytest.mark.parametrize("using", QUESTIONS, ids=lambda text: text.partition("(")[0])


def numbers(run):
    try:
        answer = run()
    except pgmlang.NotConverged as error:
        answer = error.answer
        if answer.diagnostics.get("interrupted"):
            raise KeyboardInterrupt from None
    return answer.to_dict() | {"diagnostics": None}


def asking(using):
    """A function that asks a new model its question."""
    text, query = QUESTIONS[using]
    model = pgmlang.loads(text)
    return lambda: model.query(query, using=using, seed=1, threads=1)


@pytest.fixture
def restless():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@each_family
def test_threads_share_a_model_and_a_program(using, restless):
    text, query = QUESTIONS[using]
    program = pgmlang.loads(text).compile(query, using=using, seed=1, threads=1, runs=1)
    expected, together = numbers(asking(using)), threading.Barrier(3, timeout=60)

    def answer(run):
        together.wait()
        return numbers(run)

    with ThreadPoolExecutor(3) as pool:
        for run in asking(using), program.run:
            assert list(pool.map(answer, [run] * 3)) == [expected] * 3


@contextlib.contextmanager
def interrupted_at(call):
    """Ctrl-C arrives as that one of our functions starts. Yields a list of all that have."""
    calls = []

    def watch(frame, *_):
        code = frame.f_code
        # Python prints what is raised while it closes a generator, and carries on.
        if "/pgmlang/" in code.co_filename and not code.co_flags & inspect.CO_GENERATOR:
            calls.append(code.co_name)
            if len(calls) == call:
                raise KeyboardInterrupt

    before = sys.gettrace()
    sys.settrace(watch)
    try:
        yield calls
    finally:
        sys.settrace(before)


@each_family
def test_ctrl_c_stops_a_query_and_spoils_nothing(using):
    expected, ask = numbers(asking(using)), asking(using)
    with interrupted_at(None) as calls:
        numbers(ask)
    rng = random.Random(using)
    for _ in range(2):
        ask, call = asking(using), int(len(calls) ** rng.uniform(0.2, 0.99))
        with pytest.raises(KeyboardInterrupt), interrupted_at(call):
            numbers(ask)
        assert numbers(ask) == expected
