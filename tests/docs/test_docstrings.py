"""Public docstrings are numpydoc, and public signatures have real types."""

import inspect
import re
from enum import Enum
from pkgutil import resolve_name
from typing import Any

import pytest
from numpydoc.docscrape import NumpyDocString

import talweg as tw
from talweg.estimators import MLPClassifier, MLPRegressor
from tests.docs.public_names import PUBLIC_NAMES

# numpydoc only warns of an unknown section or a short underline.
pytestmark = pytest.mark.filterwarnings("error::UserWarning:numpydoc")


def parse(item):
    text = inspect.cleandoc(item.__doc__ or "")
    assert text, "There is no docstring."
    assert not re.search(r"^(Args|Attributes|Returns|Raises):$", text, re.M), (
        "This is Google style."
    )
    return NumpyDocString(text)


def described(sections):
    """Return the names under Parameters, each of which must have a type and a description."""
    entries = sections["Parameters"] + sections["Other Parameters"]
    assert [e.name for e in entries if not e.desc or not (e.type or e.name[0] == "*")] == []
    return {name.strip() for entry in entries for name in entry.name.split(",")}


def parameters(item):
    """Return the names in a signature as numpydoc writes them, such as `x0` and `**options`."""
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return {stars.get(p.kind, "") + p.name for p in inspect.signature(item).parameters.values()}


def members(cls):
    """Return the public methods and property getters that a class has from Talweg, by name."""
    found = {}
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        for wrapper in ("fget", "func", "__func__"):
            member = getattr(member, wrapper, member)
        is_ours = inspect.isfunction(member) and member.__module__.startswith("talweg")
        if is_ours and not name.startswith("_"):
            found[name] = member
    return found


def bare_anys(function):
    """Return what is annotated as `Any`. Only `*args` and `**keywords` may mix all types."""
    signature = inspect.signature(function)
    annotations = {
        p.name: p.annotation
        for p in signature.parameters.values()
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    } | {"return": signature.return_annotation}
    return [name for name, kind in annotations.items() if kind in (Any, Any | None, "Any")]


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_the_docstring_is_numpydoc(name):
    item = resolve_name(name)
    sections = parse(item)
    if not inspect.isclass(item):
        assert described(sections) == parameters(item)
        assert sections["Returns"] and sections["Examples"]
    elif sections["Parameters"]:
        assert described(sections) == parameters(item)
    elif not issubclass(item, Exception | Enum):  # An enumeration's members describe themselves.
        assert sections["Attributes"] or not parameters(item), "Give Parameters or Attributes."


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_the_signature_has_real_types(name):
    item = resolve_name(name)
    functions = {name: item}
    if inspect.isclass(item):
        functions = members(item)
        if NumpyDocString(inspect.cleandoc(item.__doc__ or ""))["Parameters"]:  # Users call it.
            functions[name] = item
    assert {key: found for key, f in functions.items() if (found := bare_anys(f))} == {}


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_results_and_estimators_have_examples_that_stand_alone(name):
    item = resolve_name(name)
    if inspect.isclass(item) and (issubclass(item, tw.BaseResult) or hasattr(item, "get_params")):
        assert "import " in "".join(parse(item)["Examples"][:1])


def test_both_perceptrons_describe_their_parameters_alike():
    assert parse(MLPRegressor)["Parameters"] == parse(MLPClassifier)["Parameters"]
