"""`import evibag` gives exactly the names that a type checker sees, and each is documented."""

import ast
import importlib
import inspect
from pathlib import Path

import pytest

import evibag


def written_docstring(value):
    """Dataclasses and named tuples make up a `__doc__`, so only the source shows whether one was written."""
    return ast.get_docstring(ast.parse(inspect.getsource(value)).body[0])


def test_the_names_at_run_time_are_those_that_are_imported_for_type_checkers():
    checked = next(node for node in ast.parse(Path(evibag.__file__).read_text()).body if isinstance(node, ast.If))
    assert sorted(alias.asname for line in checked.body for alias in line.names) == evibag.__all__ == dir(evibag)
    for line in checked.body:
        for alias in line.names:
            assert getattr(evibag, alias.name) is getattr(importlib.import_module(line.module), alias.name)
    assert not hasattr(evibag, "no_such_name")


@pytest.mark.parametrize("name", evibag.__all__)
def test_each_public_name_and_method_has_a_docstring(name):
    value = getattr(evibag, name)
    assert written_docstring(value)
    if inspect.isclass(value):
        body = ast.parse(inspect.getsource(value)).body[0].body
        methods = [node for node in body if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")]
        assert [method.name for method in methods if not ast.get_docstring(method)] == []
