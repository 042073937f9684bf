"""Work that must not keep a notebook waiting."""

import threading
from collections import deque
from collections.abc import Callable


class Background:
    """Runs tasks one after the other, on a thread that lives only while there are some."""

    def __init__(self, on_failure: Callable[[Exception], None]) -> None:
        self._on_failure = on_failure
        self._tasks: deque[Callable[[], None]] = deque()
        self._changed = threading.Condition()

    def submit(self, task: Callable[[], None]) -> None:
        with self._changed:
            self._tasks.append(task)
            if len(self._tasks) == 1:
                threading.Thread(target=self._work, daemon=True).start()

    def wait(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._tasks)

    def _work(self) -> None:
        while True:
            try:
                self._tasks[0]()
            except Exception as error:  # a thread's traceback would land in some other cell
                self._on_failure(error)
            with self._changed:
                self._tasks.popleft()
                if not self._tasks:
                    return self._changed.notify_all()
