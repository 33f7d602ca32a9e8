"""The special methods that a proxy must define, since Python looks for them on its type."""

OPERATORS = "add sub mul truediv floordiv mod pow matmul and or".split()
SPECIAL_METHODS = [
    f"__{name}__"
    for name in """getitem setitem delitem len iter next contains bool float int index neg pos abs
    lt le gt ge eq ne hash enter exit str repr format""".split()
    + [prefix + name for prefix in ("", "r", "i") for name in OPERATORS]
]
