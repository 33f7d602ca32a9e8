"""Every method, by name."""

from talweg.methods.bfgs import BFGS
from talweg.methods.method import Method

METHODS: dict[str, type[Method]] = {method.name: method for method in (BFGS,)}
