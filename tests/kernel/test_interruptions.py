"""Ctrl-C, forks and other threads, at the moments when they could leave something half done."""

import os

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

PRELUDE = """
        import faulthandler, gc, itertools, os, signal, sys, threading, time, warnings
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, treadle as td

        os.environ["TREADLE_DEVICE"] = "cpu"  # For every thread.
        warnings.simplefilter("ignore", DeprecationWarning)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        faulthandler.register(signal.SIGALRM, chain=True)
        signal.alarm(50)

        def put(x, value):
            x[0] = value

        def launch(stream=0):
            td.jit(put)[1, 1, stream](x := np.zeros(1), 7)
            assert x[0] == 7

        def at_moments(files, react):
            '''React wherever code in some files lets Python handle a signal or switch threads.'''

            def watch(frame, event, _):
                if event in ("call", "c_return") and frame.f_code.co_filename.endswith(files):
                    react()

            sys.setprofile(watch)

        def interrupt_everywhere(files, action, step=1):
            '''After each Ctrl-C, whose traceback is kept as at a prompt, another thread acts.'''
            sys.unraisablehook, limit = lambda unraisable: None, sys.getrecursionlimit()
            for chosen in itertools.count(0, step):
                moments = itertools.count()
                send = lambda: next(moments) == chosen and signal.raise_signal(signal.SIGINT)
                try:
                    at_moments(files, send)
                    action()
                except KeyboardInterrupt as error:
                    kept = error
                sys.setprofile(None)
                assert gc.isenabled() and sys.getrecursionlimit() == limit
                with ThreadPoolExecutor() as pool:
                    pool.submit(action).result()
                if next(moments) <= chosen:
                    return print(kept.__class__.__name__)
"""


def test_ctrl_c_anywhere_in_a_stream_leaves_it_usable(python):
    script = """
        launch()
        files = "queue.py", "threading.py", "leftovers.py"
        interrupt_everywhere(files, lambda stream=td.stream(): launch(stream))
        interrupt_everywhere(files, lambda: launch(td.stream()))
    """
    assert python(PRELUDE + script).split() == ["KeyboardInterrupt"] * 2


def test_ctrl_c_leaves_no_lock_of_the_compilers_held(python):
    script = """
        from treadle.compiler.cache import clear_all_caches

        def load():
            clear_all_caches()
            launch()

        load()
        interrupt_everywhere(("variants.py", "interruptions.py"), load)
        interrupt_everywhere("ffi.py", load, step=7)
    """
    assert python(PRELUDE + script).split() == ["KeyboardInterrupt"] * 2


def test_ctrl_c_while_source_is_read_silences_no_warning(python):
    script = """
        from treadle.compiler.cache import clear_all_caches
        from treadle.compiler.frontend.source import definition_of

        def read():
            assert warnings.filters == filters
            clear_all_caches()
            definition_of(put)

        filters = warnings.filters.copy()
        interrupt_everywhere(("source.py", "contextlib.py"), read)
    """
    assert python(PRELUDE + script) == "KeyboardInterrupt"


def test_ctrl_c_waits_for_what_loads_on_first_use(python):
    """It is sent wherever Python holds its import lock."""
    script = """
        import _imp, pickle

        def send_in_lock():
            if _imp.lock_held():
                signal.raise_signal(signal.SIGINT)

        def work():
            x = td.arange(9)
            pickle.dumps(td.jit(put))
            return td.sum(x[x > 6])

        interruptions = 0
        while True:
            try:
                at_moments("_bootstrap>", send_in_lock)
                total = work()
                break
            except KeyboardInterrupt:
                interruptions += 1
                assert not _imp.lock_held()
        print(total, interruptions > 5)
    """
    assert python(PRELUDE + script) == "15 True"


def test_a_child_takes_ctrl_c_though_its_parent_was_putting_it_off(python):
    script = """
        from treadle.compiler.interruptions import uninterrupted

        def fork():
            if not (child := os.fork()):
                try:
                    signal.raise_signal(signal.SIGINT)
                except KeyboardInterrupt:
                    os._exit(0)
                os._exit(1)
            return os.waitpid(child, 0)[1]

        with uninterrupted(), uninterrupted(), ThreadPoolExecutor() as pool:
            print(pool.submit(fork).result())
    """
    assert python(PRELUDE + script) == "0"


def test_a_handler_of_ctrl_c_that_was_set_in_c_stays(python):
    script = """
        faulthandler.register(signal.SIGINT, sys.stdout, all_threads=False)
        launch()
        signal.raise_signal(signal.SIGINT)
    """
    assert python(PRELUDE + script).startswith("Stack")


def test_a_thread_that_is_mistaken_for_the_main_one_can_launch(python):
    """That happens where a program embeds Python, and first imports `threading` in a worker."""
    script = """
        import _thread, queue, sys

        def work():
            try:
                del sys.modules["threading"]
                import treadle as td

                results.put(td.zeros(2, device="cpu").tolist())
            except Exception as error:
                results.put(error)

        results = queue.SimpleQueue()
        _thread.start_new_thread(work, ())
        print(results.get())
    """
    assert python(script) == "[0.0, 0.0]"


def test_no_module_needs_the_compilers_lock_to_load(python):
    """A compilation imports modules, so it could wait for a thread that waits for it."""
    script = """
        import contextlib, importlib
        from pathlib import Path
        from treadle.compiler.cache import compile_lock

        def load_all():
            for path in (root := Path(td.__path__[0])).rglob("[!_]*.py"):
                parts = path.relative_to(root.parent).with_suffix("").parts
                with contextlib.suppress(ImportError, OSError):  # An extra or a driver is missing.
                    importlib.import_module(".".join(parts))

        with compile_lock:
            ThreadPoolExecutor().submit(load_all).result()
        print("treadle.compute.sorting.passes" in sys.modules)
    """
    assert python(PRELUDE + script) == "True"


@pytest.mark.parametrize(
    ("file", "action"),
    [("treadle/arrays/ranges.py", "td.arange"), ("native/facts.py", "td.Device().vendor")],
)
def test_a_child_does_again_what_another_thread_was_doing_for_the_first_time(python, file, action):
    script = f"""
        def begin():
            at_moments({file!r}, lambda: has_begun.set() or has_forked.wait())
            {action}

        has_begun, has_forked = threading.Event(), threading.Event()
        threading.Thread(target=begin).start()
        has_begun.wait()
        if not (child := os.fork()):
            signal.alarm(40)
            {action}
            os._exit(0)
        has_forked.set()
        print(os.waitpid(child, 0)[1])
    """
    assert python(PRELUDE + script) == "0"


def test_threads_that_start_together_translate_once_and_keep_the_warnings(python):
    script = """
        from treadle.kernel import variants

        def begin(_):
            start.wait()
            at_moments("source.py", lambda: time.sleep(0))
            launch()

        td.jit(lambda: None)[1, 1]()
        start, filters = threading.Barrier(4), warnings.filters.copy()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(begin, range(4)))
        families = (entry.value for entry in variants._families._entries.values())
        print(max(len(family.variants) for family in families), warnings.filters == filters)
    """
    assert python(PRELUDE + script) == "1 True"


def test_a_finalizer_may_parse_while_a_kernels_file_is_parsed(python):
    """So may any thread that it lets run."""
    script = """
        import ast

        def parse_once(phase, _):
            if sys._getframe(1).f_code is ast.parse.__code__ and gc.callbacks:
                gc.callbacks.clear()
                ast.parse("1")

        jit = td.jit
        gc.callbacks.append(parse_once)
        gc.set_threshold(50)
        jit(put)
        gc.set_threshold(700)
        launch()
    """
    assert python(PRELUDE + script) == ""
