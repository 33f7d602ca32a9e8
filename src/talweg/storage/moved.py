"""Lets pickle find classes under the module names that they had in release 0.1."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED = {
    "many": "batch",
    "methods.adadelta": "methods.first_order.adadelta",
    "methods.adagrad": "methods.first_order.adagrad",
    "methods.adam": "methods.first_order.adam",
    "methods.rmsprop": "methods.first_order.rmsprop",
    "methods.momentum": "methods.first_order.momentum",
    "methods.gradient_descent": "methods.first_order.gradient_descent",
    "methods.steepest_descent": "methods.first_order.steepest_descent",
    "methods.conjugate_gradients": "methods.first_order.conjugate_gradients",
    "methods.descent": "methods.first_order.descent",
    "methods.first_order": "methods.first_order.base",
    "methods.update": "methods.first_order.update",
    "methods.wide_update": "methods.first_order.parallel_update",
    "methods.own_rule": "methods.first_order.user_rule",
    "methods.bfgs": "methods.quasi_newton.bfgs",
    "methods.lbfgs": "methods.quasi_newton.lbfgs",
    "methods.lbfgs_operator": "methods.quasi_newton.lbfgs_operator",
    "methods.quasi_newton": "methods.quasi_newton.base",
    "methods.newton": "methods.newton.newton",
    "methods.damped_newton": "methods.newton.damped_newton",
    "methods.gauss_newton": "methods.least_squares.gauss_newton",
    "methods.linear_model": "methods.least_squares.linear_model",
    "solve.normal_equations": "methods.least_squares.normal_equations",
    "methods.sqp": "methods.constrained.sqp",
    "methods.sqp_model": "methods.constrained.sqp_model",
    "methods.qp": "methods.constrained.qp",
    "solve.sparse_systems": "methods.sparse_systems",
    "methods.nelder_mead": "methods.derivative_free.nelder_mead",
    "methods.nes": "methods.derivative_free.nes",
    "methods.wolfe": "methods.line_search",
    "problem.path": "problem.traced.path",
    "problem.translations": "problem.traced.translations",
    "problem.recall": "problem.traced.trace_cache",
    "problem.general_tapes": "problem.traced.reused_tapes",
    "problem.smoothing": "problem.traced.smoothing",
    "problem.blackbox": "problem.blackbox.calls",
    "problem.differences": "problem.blackbox.differences",
    "problem.stencils": "problem.blackbox.stencils",
    "problem.noise": "problem.blackbox.noise",
    "problem.sparsity": "problem.blackbox.sparse_differences",
    "problem.squares_box": "problem.blackbox.squares",
    "problem.constraints": "problem.constraints.blocks",
    "problem.constraint_forms": "problem.constraints.forms",
    "problem.rows": "problem.constraints.rows",
    "problem.sides": "problem.constraints.sides",
    "problem.lagrangian": "problem.constraints.lagrangian",
    "problem.patterns": "problem.sparse.patterns",
    "problem.watch": "problem.budget",
    "solve.constrained": "solve.constrained.strategy",
    "solve.constrained_search": "solve.constrained.search",
    "solve.sparse_squares": "methods.least_squares.sparse_gauss_newton",
    "verdict.site": "verdict.local_model",
    "solve.interior_search": "solve.constrained.interior_search",
    "many.shards": "cluster.shards",
    "many.sharded_fit": "fitting.sharded",
    "many.exploration": "global_search.exploration",
    "many.hops": "global_search.differential_evolution",
    "many.minima": "global_search.minima",
    "many.batch": "batch.problems",
    "many.cluster": "batch.distributed",
    "many.engine": "batch.engine",
    "many.inputs": "batch.inputs",
    "many.loop": "batch.loop",
    "many.minimize": "batch.minimize",
    "many.outcomes": "batch.outcomes",
    "many.place": "batch.place",
    "many.report": "batch.report",
    "many.result": "batch.result",
    "many.rows": "batch.rows",
    "many.threads": "batch.threads",
    "many.triage": "batch.triage",
    "many.worker": "batch.worker",
    "many.fits": "batch.fitting.fits",
    "many.data_sets": "batch.fitting.data_sets",
    "many.fit_result": "batch.fitting.result",
    "many.parameters": "batch.fitting.parameters",
    "lab.learning_figures": "learn.plot",
    "lab.comparison": "lab.studies.comparison",
    "lab.tournament": "lab.studies.tournament",
    "lab.sweep": "lab.studies.sweep",
    "lab.basins": "lab.studies.basins",
    "lab.learning": "lab.studies.learning",
    "lab.study": "lab.studies.study",
    "lab.entrants": "lab.runs.entrants",
    "lab.laps": "lab.runs.timed_runs",
    "lab.terrain": "lab.runs.terrain",
    "lab.progress": "lab.runs.progress",
    "lab.plane": "lab.views.plane",
    "lab.relief": "lab.views.relief",
    "lab.scene": "lab.views.scene",
    "lab.convergence": "lab.views.convergence",
    "lab.table": "lab.views.table",
}


class _Finder:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name.startswith("talweg.") and name.removeprefix("talweg.") in _MOVED:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        home = import_module("talweg." + _MOVED[module.__name__.removeprefix("talweg.")])
        vars(module).update({k: v for k, v in vars(home).items() if not k.startswith("__")})


def install() -> None:
    sys.meta_path.append(_Finder())
