"""The sandbox: proxies that isolate the traced copy of a function from the rest of the program."""
