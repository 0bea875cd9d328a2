import pytest

from robomix import ConfigError
from robomix.engine import LocalEngine, thread_count


@pytest.mark.parametrize("threads", ["1", "3"])
def test_results_come_in_order_with_few_tasks_in_flight(monkeypatch, threads):
    monkeypatch.setenv("ROBOMIX_THREADS", threads)
    items = iter(range(100))
    results = LocalEngine().map(str, items)
    assert [next(results), next(results)] == ["0", "1"]
    assert next(items) <= 10


def test_a_wrong_thread_count_is_refused(monkeypatch):
    monkeypatch.setenv("ROBOMIX_THREADS", "many")
    with pytest.raises(ConfigError, match="ROBOMIX_THREADS"):
        thread_count()
