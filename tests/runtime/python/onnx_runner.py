"""Has ONNX's test runner drive tecc.backend through the cases named on standard input."""

import sys
import unittest
import warnings

import onnx.backend.test

import tecc.backend

if __name__ == "__main__":
    names = set(sys.stdin.read().split())
    with warnings.catch_warnings(action="ignore"):  # from ONNX's generators of the cases
        every_case = onnx.backend.test.BackendTest(tecc.backend).test_suite
    chosen = unittest.TestSuite(case for case in every_case if case.id().split(".")[-1] in names)
    sys.exit(not unittest.TextTestRunner(verbosity=2).run(chosen).wasSuccessful())
