from tests.support.devices import driver, linked_modules  # noqa: F401
