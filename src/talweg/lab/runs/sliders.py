"""The options of a method that a page sets with sliders: its rate, and its decay rates."""

from dataclasses import fields, replace
from typing import NamedTuple

from talweg.methods.first_order.base import FirstOrder
from talweg.methods.method import Method
from talweg.methods.options import BELOW_ONE


class Slider(NamedTuple):
    """One number of an `option`. A call leaves the option out while it is `usual`."""

    name: str
    option: str
    value: float
    usual: float | None


def sliders_of(method: Method | None) -> list[Slider]:
    """Return the sliders of a method.

    >>> import talweg as tw
    >>> [slider.name for slider in sliders_of(tw.Adam())], sliders_of(tw.BFGS())
    (['lr', 'beta1', 'beta2'], [])
    """
    if not isinstance(method, FirstOrder) or not method.follows_rule:
        return []
    options, sliders = method.options, []
    for declared in fields(method):
        name, value = declared.name, options[declared.name]
        if name == "lr" and value is not None:
            sliders.append(Slider(name, name, value, None))  # Left out, it would be tuned.
        elif name == "betas":
            pairs = enumerate(zip(value, method.defaults()[name]), 1)
            sliders += [Slider(f"beta{i}", name, *pair) for i, pair in pairs]
        elif declared.metadata.get("allowed") is BELOW_ONE:
            sliders.append(Slider(name, name, value, method.defaults()[name]))
    return sliders


def with_slider(method: Method, name: str, value: float) -> Method:
    """Return the method with one of its sliders at another value."""
    sliders = sliders_of(method)
    option = next(slider.option for slider in sliders if slider.name == name)
    values = [value if own.name == name else own.value for own in sliders if own.option == option]
    return replace(method, **{option: tuple(values) if len(values) > 1 else values[0]})
