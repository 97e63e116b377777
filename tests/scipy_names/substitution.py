"""Runs SciPy's own tests, from its installed package, with our functions in place of its own.

    SUITE = Suite("scipy.signal.tests.test_upfirdn", gpuconv.signal)

    @pytest.mark.parametrize("name", SUITE.names())  # as "TestUpfirdn.test_modes"
    def test_scipy(name, target):
        SUITE.run(name, target.call, most=5)

Only that module's own imports see the substitutes, so SciPy stays as it is for every other test.
"""

import builtins
import inspect
import random
import re
import warnings
from functools import cached_property, wraps
from importlib.util import find_spec, module_from_spec
from itertools import product
from unittest.mock import patch

import numpy as np
import pytest

_ParameterSet = type(pytest.param())


class _Overlay:
    """A module with some of its names replaced."""

    def __init__(self, module, replaced):
        vars(self).update(replaced, _module=module)

    def __getattr__(self, name):
        return getattr(self._module, name)


def _marks(owner):
    marks = getattr(owner, "pytestmark", [])
    return marks if isinstance(marks, list) else [marks]


def _rows(names, values, **_):
    """The (arguments, marks) of one `parametrize` mark."""
    listed = [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else names
    for row in values:
        if not isinstance(row, _ParameterSet):
            row = pytest.param(row) if isinstance(names, str) and len(listed) == 1 else pytest.param(*row)
        yield dict(zip(listed, row.values)), list(row.marks)


def _scipy_skips(mark):
    """Whether SciPy itself, on NumPy arrays, does not run such a test or expects it to fail."""
    if mark.name in ("skipif", "xfail"):
        return not mark.args or bool(mark.args[0])
    return mark.name in ("skip", "xslow") or (mark.name.endswith("_xp_backends") and mark.args == ("numpy",))


class Suite:
    """One of SciPy's test modules. Each name in `ours.__all__` replaces its namesake in the package that it tests."""

    def __init__(self, module, ours):
        self._name, self._ours, self._call, self._calls, self._found = module, ours, None, 0, {}

    def _substitute(self, function):
        @wraps(function)
        def substitute(*args, **kwargs):
            self._calls += 1
            return self._call(function, *args, **kwargs)

        return substitute

    @cached_property
    def _module(self):
        package = self._name.split(".")[1]
        substitutes = {name: self._substitute(getattr(self._ours, name)) for name in self._ours.__all__}
        replaced = {
            "scipy": {package: _Overlay(pytest.importorskip(f"scipy.{package}"), substitutes)},
            f"scipy.{package}": substitutes,
            # These look a function up in SciPy's table of array libraries, which lacks ours.
            "scipy._lib._array_api": {
                "make_xp_test_case": lambda *functions, **_: lambda test: test,
                "make_xp_pytest_param": lambda *values, **_: pytest.param(*values),
            },
        }

        def importing(*args, **kwargs):
            found = __import__(*args, **kwargs)
            return _Overlay(found, replaced[found.__name__]) if found.__name__ in replaced else found

        spec = find_spec(self._name)
        module = module_from_spec(spec)
        module.__builtins__ = {**vars(builtins), "__import__": importing}
        with patch.object(pytest.mark, "_config", None):  # which would refuse SciPy's marks
            spec.loader.exec_module(module)
        return module

    def names(self, pattern=""):
        """The tests, as "test_name" or "Class.test_name", that start with a match of this regular expression."""
        found = []
        for name, value in vars(self._module).items():
            if name.startswith("test") and callable(value):
                found.append(name)
            elif name.startswith("Test") and inspect.isclass(value):
                found += [f"{name}.{method}" for method in dir(value) if method.startswith("test")]
        return [name for name in found if re.match(pattern, name)]

    def _test(self, name):
        """The function, or the method of a fresh instance, and the marks that apply to it."""
        class_name, _, function = name.rpartition(".")
        owner = getattr(self._module, class_name)() if class_name else self._module
        if hasattr(owner, "setup_method"):
            owner.setup_method()
        return getattr(owner, function), _marks(getattr(owner, function)) + _marks(owner)

    def _cases(self, name):
        """The (arguments, marks) of each run that SciPy makes. They are kept, since a mark may hold an iterator."""
        if name not in self._found:
            marks = self._test(name)[1]
            rows = product(*(_rows(*mark.args, **mark.kwargs) for mark in marks if mark.name == "parametrize"))
            cases = [
                ({k: v for part, _ in row for k, v in part.items()}, marks + [m for _, own in row for m in own])
                for row in rows
            ]
            self._found[name] = [case for case in cases if not any(map(_scipy_skips, case[1]))]
        return self._found[name]

    def run(self, name, call, most=None, where=lambda arguments: True):
        """Runs a test's cases that `where` accepts, or a seeded sample of `most` of them, with warnings as errors.

        Each use of one of our functions goes through `call(function, *args, **kwargs)`. A test with none is skipped.
        """
        from scipy._lib._array_api import array_namespace

        cases = [case for case in self._cases(name) if where(case[0])]
        self._call, self._calls = call, 0
        for arguments, marks in random.Random(name).sample(cases, min(most or len(cases), len(cases))):
            test = self._test(name)[0]
            with pytest.MonkeyPatch.context() as monkeypatch, warnings.catch_warnings():
                warnings.simplefilter("error")
                for mark in marks:
                    if mark.name == "filterwarnings":
                        warnings.filterwarnings(*mark.args[0].split(":")[:2])
                fixtures = {"xp": array_namespace(np.empty(0)), "monkeypatch": monkeypatch, "num_parallel_threads": 1}
                wanted = fixtures.keys() & inspect.signature(test).parameters.keys()
                try:
                    test(**{key: fixtures[key] for key in wanted} | arguments)
                except pytest.skip.Exception:
                    continue
                except BaseException as error:
                    error.add_note(f"in SciPy's {name}, with {arguments}")
                    raise
        if not self._calls:
            pytest.skip("SciPy skips this test, or it calls none of our functions")
