"""Time that passes only for the timer, so that a slow function loses on any machine, and costs a test nothing."""

import threading

_thread = threading.local()


def pause(seconds):
    _thread.seconds = paused() + seconds


def paused():
    return getattr(_thread, "seconds", 0.0)
