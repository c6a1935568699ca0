import threading

import pytest

from specguard.sources import read_ahead


@pytest.mark.parametrize("count", range(6))
@pytest.mark.parametrize("has_threads", [True, False])
def test_every_value_comes_once_and_in_order(monkeypatch, count, has_threads):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    if not has_threads:
        monkeypatch.setattr(threading.Thread, "start", refuse)
    assert list(read_ahead.mapped(str, iter(range(count)))) == list(map(str, range(count)))


def test_an_error_comes_after_the_values_before_it():
    values = read_ahead.mapped(lambda n: 12 // n, iter([1, 2, 3, 4, 0, 6]))
    assert [next(values) for _ in range(4)] == [12, 6, 4, 3]
    with pytest.raises(ZeroDivisionError):
        next(values)


def test_nothing_is_read_once_it_is_closed():
    before, read = threading.active_count(), []
    values = read_ahead.mapped(read.append, iter(range(100)))
    for _ in range(5):
        next(values)
    values.close()
    assert (read, threading.active_count()) == ([*range(6)], before)
