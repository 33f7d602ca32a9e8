"""What keeps modules for a browser self-contained. `tests/lab/test_live.py` runs them."""

import pytest

from talweg.graph.node import Unsupported
from talweg.linking.functions import Function, Signature
from talweg.linking.link import link
from talweg.linking.portable import SYMBOL
from talweg.linking.webassembly import WebAssembly


def function(body, declarations=""):
    text = f"""
        {declarations}
        @table = internal constant [3 x i64] [i64 7, i64 1, i64 9]
        define i64 @{SYMBOL}(i64 %a, i64 %b) {{
          {body}
          ret i64 %result
        }}"""
    return Function(text, Signature("i64", ("i64", "i64")))


def test_constants_stay_within_their_addresses():
    look_up = function("%at = getelementptr i64, ptr @table, i64 %a\n%result = load i64, ptr %at")
    code = link(look_up, WebAssembly(constants=range(64, 88)))
    assert code.startswith(b"\0asm") and bytes(64) in code and b"linking" not in code
    with pytest.raises(Unsupported, match="would overlap"):
        link(look_up, WebAssembly(constants=range(64, 87)))


def test_a_call_that_the_code_generator_adds_is_refused():
    rounding = """%x = bitcast i64 %a to double
        %y = call double @llvm.round.f64(double %x)
        %result = bitcast double %y to i64"""
    with pytest.raises(Unsupported, match="calls round, from a library"):
        link(function(rounding), WebAssembly())


@pytest.mark.parametrize("name", ["hypot", "_hypot"])
def test_hypot_is_supplied_under_the_name_of_any_c_library(name):
    length = f"""%x = bitcast i64 %a to double
        %y = call double @{name}(double %x, double 1.0)
        %result = bitcast double %y to i64"""
    code = link(function(length, f"declare double @{name}(double, double)"), WebAssembly())
    assert code.startswith(b"\0asm") and b"hypot" not in code
