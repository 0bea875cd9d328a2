import os
import signal
import threading

from robomix.base.properties import cached_property


class Slow:
    def __init__(self, work):
        self.work = work

    @cached_property
    def value(self):
        return self.work()


def test_a_value_is_computed_once():
    slow = Slow(iter([1, 2]).__next__)
    assert (slow.value, slow.value) == (1, 1)


def test_a_process_that_is_forked_during_a_computation_does_not_wait_for_it():
    started, forked = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: Slow(lambda: started.set() or forked.wait()).value)
    thread.start()
    started.wait()
    if not (child := os.fork()):
        signal.alarm(10)
        os._exit(Slow(lambda: 7).value)
    forked.set()
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
