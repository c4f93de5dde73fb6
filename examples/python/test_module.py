"""Uses the installed module as a program would. tests/extensions/run installs it."""

import faulthandler
import importlib.util
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

import posix_regex
from posix_regex import DomainError, search

DEEP = "(" * 200_000
ENDLESS = (r"^(a*)*(a*)*(a*)*\1\2\3b$", "a" * 200)


def crash_then_search(number):
    try:
        search(DEEP, "")
    except DomainError:
        return search("[0-9]+", f"number {number}")


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)


class Module(unittest.TestCase):
    def test_the_same_pattern_kills_python_outside_a_domain(self):
        code = "from ctypes import *; CDLL(None).regcomp(create_string_buffer(256), b'(' * 200_000, 1)"
        self.assertEqual(python(code).returncode, -signal.SIGSEGV)

    def test_results_and_errors(self):
        self.assertEqual([search("b+", "äbbc"), search("x", "abc")], ["bb", None])
        self.assertRaisesRegex(ValueError, "Unmatched", search, "(", "")

    def test_crash_raises_the_report_and_the_next_call_works(self):
        self.assertRaisesRegex(DomainError, "(?s)^StackOverflow.*libc.*backtrace", search, DEEP, "")
        self.assertEqual(search("b+", "abbc"), "bb")

    def test_use_of_the_interpreter_is_named(self):
        self.assertRaisesRegex(DomainError, "domain used `Py[A-Za-z_]+`", posix_regex.use_python_inside)

    def test_other_threads_run_and_ctrl_c_cancels(self):
        def interrupt():
            time.sleep(0.3)
            os.kill(os.getpid(), signal.SIGINT)

        # That thread needs Python's lock, so the call must have released it.
        threading.Thread(target=interrupt).start()
        self.assertRaises(KeyboardInterrupt, search, *ENDLESS)
        # The domain has stopped too: the process comes to rest.
        for _ in range(100):
            before = time.process_time()
            time.sleep(0.1)
            if time.process_time() - before < 0.01:
                break
        else:
            self.fail("the call still runs")
        self.assertEqual(search("b+", "abbc"), "bb")

    def test_many_threads(self):
        with ThreadPoolExecutor(12) as threads:
            self.assertEqual(list(threads.map(crash_then_search, range(24))), [str(it) for it in range(24)])

    def test_multiprocessing(self):
        self.assertEqual(crash_then_search(7), "7")
        for method in ["fork", "spawn"]:
            with multiprocessing.get_context(method).Pool(2) as workers:
                self.assertEqual(workers.map(crash_then_search, range(4)), ["0", "1", "2", "3"])

    def test_later_faulthandler_sees_only_the_hosts_crash(self):
        self.assertEqual(crash_then_search(1), "1")
        faulthandler.enable()
        self.assertEqual(crash_then_search(2), "2")
        ended = python(
            "import ctypes, faulthandler, posix_regex; posix_regex.search('a', 'a');"
            "faulthandler.enable(); ctypes.string_at(8)"
        )
        self.assertEqual(ended.returncode, -signal.SIGSEGV)
        self.assertIn("Fatal Python error: Segmentation fault", ended.stderr)

    def test_exit_during_a_call(self):
        ended = python(
            "import posix_regex, threading, time;"
            f"threading.Thread(target=posix_regex.search, args={ENDLESS!r}, daemon=True).start(); time.sleep(0.3)"
        )
        self.assertEqual((ended.returncode, ended.stderr), (0, ""))

    def test_second_extension_has_its_own_copy_of_the_crate(self):
        with tempfile.TemporaryDirectory() as folder:
            path = shutil.copy(sys.modules["posix_regex.posix_regex"].__file__, folder)
            other = importlib.util.module_from_spec(importlib.util.spec_from_file_location("posix_regex", path))
            other.__spec__.loader.exec_module(other)
            self.assertIsNot(other.DomainError, DomainError)
            for module in [posix_regex, other] * 2:
                self.assertRaises(module.DomainError, module.search, DEEP, "")
                self.assertEqual(module.search("b+", "abbc"), "bb")


if __name__ == "__main__":
    unittest.main()
