from tests.support.devices import linked_modules  # noqa: F401
