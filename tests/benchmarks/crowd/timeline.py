"""A virtual clock. Each activity has a thread, and only one runs at a time, until it sleeps or ends."""

import heapq
import itertools
import threading


class Timeline:
    def __init__(self, now):
        self.now, self._due, self._order = now, [], itertools.count()
        self._idle, self._errors = threading.Semaphore(0), []

    def start(self, activity, *arguments, at=None):
        def run():
            try:
                activity(*arguments)
            except BaseException as error:
                self._errors.append(error)
            self._idle.release()

        self._add(max(self.now, at or 0), lambda: threading.Thread(target=run, daemon=True).start())

    def sleep(self, seconds):
        if seconds > 0:
            (woken := threading.Lock()).acquire()
            self._add(self.now + seconds, woken.release)
            self._idle.release()
            woken.acquire()

    def run_for(self, seconds):
        end = self.now + seconds
        while self._due and self._due[0][0] <= end:
            self.now, _, resume = heapq.heappop(self._due)
            resume()
            self._idle.acquire()
            if self._errors:
                raise self._errors[0]
        self.now = end

    def _add(self, at, resume):
        heapq.heappush(self._due, (at, next(self._order), resume))
