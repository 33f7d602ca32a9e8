"""One data set of a batch as a `Fit`, without solving it again."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from talweg.batch.fitting.inputs import FitInputs
from talweg.fitting.complex_fit import ComplexFit
from talweg.fitting.problem import Solution
from talweg.fitting.result import Fit
from talweg.methods.run import Run, Tolerances
from talweg.native.kernel import Floats
from talweg.problem.evaluator import Evaluator
from talweg.problem.function import Function
from talweg.solve.result import Result
from talweg.solve.sizes import SQUARES
from talweg.verdict.finding import Finding
from talweg.verdict.verdict import Verdict


class Row(NamedTuple):
    """What a batch has found for one data set. `cause` is the text of any error."""

    p: Floats
    covariance: Floats
    verdict: Verdict
    value: float
    nit: int
    nfev: int
    dof: int
    cause: str


def single_fit(inputs: FitInputs, place: int, row: Row, by_name: bool) -> Fit:
    """Return the fit of the data set at this place in the `inputs`."""
    fits, p, n = inputs.fits, row.p, len(row.p)
    try:
        problem = fits.fit_problem(place)
    except ValueError:  # The data are why it failed.
        problem = replace(fits.template, data=fits.observations(place))
    run = Run(SQUARES, p, Tolerances())
    run.move(p, row.value)

    def result_of(evaluator: Evaluator) -> Result:
        result = Result(evaluator, run, Finding(row.verdict, run))
        result.nit, result.nfev = row.nit, row.nfev
        result.message = f"In its batch, this fit had the verdict {row.verdict}.{row.cause}"
        return result

    if row.verdict is Verdict.MINIMUM:
        evaluator = problem.evaluator(p, problem.loss)
        solution = problem.with_errors(evaluator, result_of(evaluator))
        solution = solution._replace(covariance=row.covariance)
    else:  # The model may not even work here.
        result = result_of(Evaluator(Function(lambda p: math.nan, problem.layout), p, False))
        solution = Solution(
            result, np.full(n * (2 * n + 1), np.nan), row.covariance, math.nan, row.dof
        )
    fit = (ComplexFit if inputs.is_complex else Fit)(problem, solution, by_name, inputs.labels)
    fit._given_model = inputs.given_model or problem.model  # Only that can be pickled.
    return fit
