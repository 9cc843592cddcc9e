"""Sends Ctrl-C to this process at random moments."""

import os
import signal
import sys
import threading
import time
import traceback


def interruptibly(action, *arguments):
    """Whether an action ran to its end. Outside one, the signals do nothing."""
    try:
        _exposed(action, arguments)
    except KeyboardInterrupt:
        return False
    return True


def _exposed(action, arguments):
    action(*arguments)


def start(rng, complain):
    """`complain` is given the other exceptions that Python cannot raise."""

    def on_unraisable(unraisable):  # Python drops a Ctrl-C that lands in a finalizer.
        if unraisable.exc_type is not KeyboardInterrupt:
            complain(unraisable.exc_value)

    def on_signal(number, frame):
        callers = {caller.f_code for caller, _ in traceback.walk_stack(frame)}
        if _exposed.__code__ in callers and on_unraisable.__code__ not in callers:
            raise KeyboardInterrupt

    def send():
        while True:
            time.sleep(10 ** rng.uniform(-3.5, -0.7))
            os.kill(os.getpid(), signal.SIGINT)

    sys.unraisablehook = on_unraisable
    signal.signal(signal.SIGINT, on_signal)
    threading.Thread(target=send, daemon=True).start()
