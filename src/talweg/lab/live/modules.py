"""The WebAssembly modules of a page: one for each method's kernel, and one for the verdict.

They import the function's program, and take all sizes at run time. So they are the same for every
function, and are linked once per installation.
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import chain, repeat
from typing import Any, NamedTuple

from talweg.batch import policy
from talweg.lab.live import session
from talweg.linking.functions import Emitter, Function, kernel, routine
from talweg.linking.link import link_all
from talweg.linking.solvers import FLOATS, INTEGER, method_kernel
from talweg.linking.webassembly import WebAssembly, imported
from talweg.methods import history
from talweg.methods.method import Method
from talweg.methods.nonsmooth.shor import Shor
from talweg.methods.quasi_newton.bfgs import BFGS
from talweg.progress import DELAY, ProgressLog
from talweg.solve import moves
from talweg.verdict import profile, quadratic, scales

EVALUATE = imported(4)
"""What kernels call as `Objective.entry`."""

_SECONDS_A_LINE = 15
# The methods have no constants, and the verdict has a few small tables.
_FOR_SEARCH = WebAssembly(constants=range(16, 16))
_FOR_VERDICT = WebAssembly(constants=range(16, 8192))
FOR_PROGRAM = WebAssembly(constants=range(8192, 1 << 31), words=4)
_OF_TEST = INTEGER, *[FLOATS] * 4  # The objective, x, g, x0 and the work space.


class VerdictKernels(NamedTuple):
    """The kernels that a `policy.Workspace` names, for a method that the user has chosen."""

    assess: Function
    continue_solve: Function
    check_and_polish: Function
    quadratic: Function
    scales: Function
    profile: Function
    bfgs: Function
    shor: Function


@cache
def recorder() -> Function:
    return routine(history.note, 3)


@cache
def verdict_kernels() -> VerdictKernels:
    def apart(source: Any, arguments: Sequence[Any], *calls: Function) -> Function:
        return kernel(source, arguments, [EVALUATE, *calls], is_apart=True)  # A page must be small.

    searches = [method_kernel(method, [EVALUATE], is_apart=True) for method in (BFGS(), Shor())]
    test, scaling = apart(quadratic.run, _OF_TEST), apart(scales.run, (*_OF_TEST, INTEGER))
    profiles = apart(profile.run, (*_OF_TEST, FLOATS, INTEGER), *searches)
    quick = apart(moves.check_and_polish, (*[INTEGER] * 2, *[FLOATS] * 3, *[INTEGER] * 4), test)
    tests = quick, test, scaling, profiles
    thorough = apart(policy.continue_solve, (INTEGER, FLOATS, INTEGER), *tests, searches[0])
    assess = apart(policy.run, (INTEGER, FLOATS, INTEGER, FLOATS), quick, thorough)
    return VerdictKernels(assess, thorough, *tests, *searches)


def search_kernel(method: Method) -> Function:
    return method_kernel(method, [EVALUATE, recorder()])


def linked_modules(searches: Iterable[Function], progress: ProgressLog) -> dict[str, bytes]:
    """Return the code of the "verdict", and that of each search under its name."""
    roots = {search.name: _root(session.take_steps, [search]) for search in searches}
    verdict = _root(session.judge, [verdict_kernels().assess, EVALUATE, recorder()])
    # The two halves take about as long, and most of that in child processes.
    with ThreadPoolExecutor(2) as pool:
        halves = ([verdict], _FOR_VERDICT), ([*roots.values()], _FOR_SEARCH)
        jobs = [pool.submit(link_all, *half) for half in halves]
        for pause in chain([DELAY], repeat(_SECONDS_A_LINE)):
            if not wait(jobs, pause).not_done:
                break
            progress.say("compiling the methods for the browser, once per installation")
    return dict(zip(["verdict", *roots], chain(*(job.result() for job in jobs))))


def _root(function: Any, calls: Sequence[Function]) -> Function:
    emitter = Emitter(2)
    called = kernel(function, (INTEGER, INTEGER), calls)
    has_failed, result = emitter.call_kernel(called, *emitter.arguments)
    return emitter.finish(has_failed.select(emitter.word(session.FAILED), result))
