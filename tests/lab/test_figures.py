"""What the figures show, from the prepared scenes to the files."""

import math
import time
import xml.etree.ElementTree as ET

import matplotlib
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numba.core.compiler_lock import global_compiler_lock
from PIL import Image
from scipy.spatial import KDTree

import talweg as tw
from talweg.lab.functions import rosenbrock, well
from talweg.lab.runs.stopwatch import clock
from talweg.lab.views.convergence import convergence
from talweg.lab.views.height_scale import BANDS, HeightScale
from talweg.lab.views.scene import build_scene
from talweg.plotting.thinning import TOLERANCE, thin

pytestmark = pytest.mark.filterwarnings("error")

GD = tw.GradientDescent


def scene_of(comparison, **options):
    return build_scene(comparison.benchmark, comparison.runs, **options)


@pytest.fixture(scope="module")
def comparison():
    return tw.compare(rosenbrock, methods=[GD(lr=0.001), GD(lr=0.01), "bfgs"])


@pytest.mark.parametrize("shape", ["spiral", "spike", "zig-zag"])
def test_a_long_path_is_thinned_without_losing_its_shape(shape):
    t = np.linspace(0, 1, 100_000)
    x, y = {
        "spiral": (np.exp(-9 * t) * np.cos(300 * t), np.exp(-9 * t) * np.sin(300 * t)),
        "spike": (t, np.arange(len(t)) == 61_803),
        "zig-zag": (t, (-0.98) ** np.arange(len(t))),
    }[shape]
    points = np.column_stack([x, y]) / 2
    kept = thin(points)
    assert len(kept) < 2000 and (kept[0], kept[-1]) == (0, len(t) - 1)
    along = np.concatenate([[0], np.cumsum(np.hypot(*np.diff(points[kept], axis=0).T))])
    dense = np.arange(0, along[-1] + TOLERANCE, TOLERANCE / 2)
    line = np.column_stack([np.interp(dense, along, column) for column in points[kept].T])
    assert KDTree(line).query(points[::7])[0].max() < 1.1 * TOLERANCE
    assert np.allclose(points[kept].max(axis=0), points.max(axis=0), atol=TOLERANCE)


def test_noise_is_thinned_to_the_limit():
    assert len(thin(np.random.default_rng(0).random((100_000, 2)), most=500)) <= 500


def test_contours_reach_into_a_valley_and_leave_a_plateau_flat(comparison):
    levels = np.arange(1, BANDS) / BANDS
    valley = scene_of(comparison)
    assert np.sum(levels < valley.scale.height(np.array(4.0))) >= 5 and valley.values.max() > 500
    flat = scene_of(tw.compare(well, methods=[GD(lr=0.1)], box=(-2.5, 2.5)))
    assert levels.max() < flat.scale.height(np.array(0.99))


@settings(derandomize=True, deadline=None, max_examples=60)
@example([0.0, 5.88463175851049e16, -0.25])
@given(st.lists(st.floats(width=32), min_size=1, max_size=30))
def test_any_values_get_an_ordered_scale(values):
    scale = HeightScale.of(np.array(values))
    heights, labels = scale.ticks()
    assert np.allclose(scale.height(np.array(labels, dtype=float)), heights, atol=0.02)
    assert (np.diff(scale.height(np.sort([v for v in values if np.isfinite(v)]))) >= 0).all()


def test_a_diverging_method_moves_no_axis(comparison):
    calm = tw.compare(rosenbrock, methods=[GD(lr=0.001), "bfgs"])
    assert comparison[1].verdict == "diverged"
    assert np.array_equal(scene_of(comparison).window, scene_of(calm).window)
    assert scene_of(calm).contains(np.concatenate([r.history.x for r in calm])).all()
    assert (
        convergence(comparison.benchmark, comparison.runs, "value", "iterations").y.limits[1] < 1e8
    )


def drawn(plot, **options):
    """Return the axes of a figure, and the points of each of its solid lines."""
    ax = plot(Figure().add_subplot(), **options)
    return ax, [line.get_xydata() for line in ax.get_lines() if line.get_linestyle() == "-"]


@pytest.mark.parametrize("against", ["iterations", "evaluations", "time"])
def test_each_curve_ends_at_the_numbers_of_the_table(comparison, against):
    ax, lines = drawn(comparison.plot_value, against=against)
    unit = {"time (µs)": 1e-6, "time (ms)": 1e-3}.get(ax.get_xlabel(), 1)
    for line, row, result in zip(lines, comparison.table.rows, comparison, strict=True):
        assert line[-1, 0] * unit == pytest.approx(row[against.replace("time", "seconds")])
        assert line[-1, 1] == pytest.approx(row["value"], rel=1e-6, abs=0)
        assert (np.diff(line[:, 0]) >= 0).all() and result.history.seconds[-1] == row["seconds"]


def test_a_thinned_curve_keeps_true_points_and_its_shape():
    comparison = tw.compare("x^2 + 5y^2", [5, 5], [tw.Momentum(lr=0.001, momentum=0.995)])
    chart = convergence(comparison.benchmark, comparison.runs, "gradient", "iterations", most=1000)
    curve, truth = chart.curves[0], comparison[0].history.gradient_norm
    assert len(curve.x) <= 1000 < len(truth) / 4
    assert np.array_equal(curve.y, truth[curve.x.astype(int)])
    line = np.column_stack([chart.x.shares(curve.x), chart.y.shares(curve.y)])
    steps = np.linspace(0, len(line) - 1, 200_000)
    dense = np.column_stack([np.interp(steps, range(len(line)), column) for column in line.T])
    points = np.column_stack([chart.x.shares(np.arange(len(truth))), chart.y.shares(truth)])
    assert KDTree(dense).query(points)[0].max() < 0.005


def test_what_falls_below_the_best_minimum_is_not_drawn_above_it():
    falling = tw.compare("x^3 - 3x", [2], [GD(lr=0.1), GD(lr=0.4)])
    ax, (_, line) = drawn(falling.plot_value)
    assert (ax.get_ylabel(), ax.get_yscale()) == ("value", "linear")
    assert line[:3, 1] == pytest.approx([x**3 - 3 * x for x in (2, -1.6, -3.472)])

    # The second leaps into the lower valley, and is stopped there.
    methods = [GD(lr=0.01), ("gd", {"lr": 0.16, "maxiter": 1})]
    ax, (high, low) = drawn(tw.compare("x^4 - 3x^2 + x", [2], methods).plot_value, log=False)
    assert ax.get_ylabel() == "value above the lowest seen" and low[-1, 1] < high[-1, 1]


def test_a_run_down_to_underflow_is_drawn():
    comparison = tw.compare("x^2 + y^2", [1, 1], [GD(lr=0.1)], options={"tol": 0, "maxiter": 5000})
    ax, (line,) = drawn(comparison.plot_value)
    (point,) = line[np.abs(line[:, 0] - 1000).argmin(keepdims=True)]
    assert point[1] == pytest.approx(2 * 0.64 ** point[0], rel=1e-9, abs=0)
    assert ax.get_ylim()[0] < point[1]


def test_compiling_is_left_out_of_a_history(monkeypatch):
    def solve():
        result = tw.minimize("x^2", [1], method=GD(lr=0.25), options={"maxiter": 2, "record": True})
        with global_compiler_lock:
            now[0] += 100
        now[0] += 1
        result.history.seconds[:] = [1, 2, 103]
        return result

    now = [0.0]
    solve()
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr("numba.core.event.timer", lambda: now[0])
    result, seconds = clock(solve)
    assert seconds == 1 and result.history.seconds == pytest.approx([1 / 3, 2 / 3, 1])


def test_a_comparison_without_histories_is_drawn_only_if_it_repeats():
    def bowl(x):
        return (x[0] - centre) ** 2

    centre = 1
    comparison = tw.compare(
        bowl, methods="bfgs", starts=[[x] for x in range(4, 25)], trace=False
    ).races[0]
    assert comparison.recorded[0].result.history.seconds[-1] == comparison.table.rows[0]["seconds"]
    centre = 2
    with pytest.raises(ValueError, match="a second run ends elsewhere"):
        comparison.plot_value(Figure().add_subplot())


def test_a_sweep_shows_zero_steps_as_zero():
    runs = tw.sweep("x^2", [1], GD(lr=0.25), vary={"tol": [4, 1.5, 0.01]})
    ax, (line,) = drawn(runs.plot_map)
    assert line[[0, 2], 1].tolist() == [0, 8] and ax.get_ylim()[0] < 0


def test_learning_curves_hold_every_completed_run_and_end_at_the_times_of_the_table():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    methods = [("sgd", {"lr": rate, "batch_size": 1}) for rate in (0.1, 1e-6, 1e100)]
    curves = tw.compare_training(
        lambda w, X, y: np.mean((X @ w - y) ** 2), np.zeros(2), (X, X @ [3, -1]), methods, seeds=3
    )
    (quick, slow, _), rows = curves.runs.values(), curves.table.rows
    assert slow[0].history.loss[-1] > 100 * quick[0].history.loss[0]
    ax, lines = drawn(curves.plot_time)
    unit = {"time (µs)": 1e-6, "time (ms)": 1e-3}.get(ax.get_xlabel(), 1)
    assert np.array_equal(lines[1][:, 1], np.median([run.history.loss for run in slow], axis=0))
    assert lines[1][:, 1].max() < ax.get_ylim()[1] < math.inf
    assert [line[-1, 0] * unit for line in lines[:2]] == pytest.approx(
        [row["seconds"] for row in rows[:2]]
    )


def test_the_grid_holds_the_function_and_the_polylines_its_iterates(comparison):
    scene = scene_of(comparison, side=21)
    assert scene.values[3, 17] == pytest.approx(rosenbrock(np.array([scene.x[17], scene.y[3]])))
    polyline = scene.polylines[0]
    assert len(polyline.points) < 400 < comparison[0].nit
    assert np.array_equal(polyline.points, comparison[0].history.x[polyline.steps])
    assert set(scene.frames) <= set(polyline.steps)
    assert scene.start.tolist() == [[-1.2, 1]]
    assert all(
        start == [-1.2, 1] for start in scene_of(comparison, side=21, zoom=30).start.tolist()
    )


def test_the_function_is_never_called_outside_its_bounds_and_may_fail_inside():
    def fragile(x):
        seen.append(x[0])
        if x[1] < -0.1:
            raise RuntimeError("out of range")
        return x[0] ** 2 + x[1] ** 2

    seen = []
    comparison = tw.compare(fragile, [3, 2], [GD(lr=0.1)], bounds=[(1, None), (None, None)])
    scene = scene_of(comparison, side=31, box=(-1, 4))
    assert min(seen) == 1
    assert np.array_equal(scene.violation[0] > 0, scene.x < 1 - 1e-9)
    assert np.array_equal(np.isnan(scene.values[:, -1]), scene.y < -0.1)


def test_infeasible_regions_and_equalities_are_marked():
    comparison = tw.compare("x + y", [0, 1], "sqp", constraints=["x^2 + y^2 <= 2", "y = 2x"])
    scene = scene_of(comparison, side=40, box=(-2, 2))
    x, y = np.meshgrid(scene.x, scene.y)
    assert np.array_equal(scene.violation > 0, x**2 + y**2 > 2)
    assert np.allclose(np.abs(scene.equalities[0]), np.abs(y - 2 * x))
    assert comparison.plot(Figure().add_subplot()).get_legend().texts[-1].get_text() == "equality"


def test_many_variables_get_the_principal_plane_or_a_slice():
    comparison = tw.compare("a^2 + b^2 + 3c^2 + 3d^2", [1, 2, 3, 4], [GD(lr=0.05)])
    polyline, path = (
        scene_of(comparison).polylines[0],
        comparison[0].history.x,
    )  # It lies in one plane.
    lengths = np.linalg.norm(np.diff(path[polyline.steps], axis=0), axis=1)
    assert np.allclose(np.linalg.norm(np.diff(polyline.points, axis=0), axis=1), lengths)
    cut = scene_of(comparison, variables=["d", "a"])
    assert cut.names == ("d", "a") and cut.polylines[0].points[0].tolist() == [4, 1]


def test_a_method_keeps_its_colour(comparison):
    other = tw.compare("bowl", methods=["bfgs", "adam", "gd"])
    assert (other.colours[0], other.colours[2]) == (comparison.colours[2], comparison.colours[0])
    assert len(set(comparison.colours)) == 3
    for draw in (comparison.plot_paths, comparison.plot_value, comparison.plot_gradient):
        lines = draw(Figure().add_subplot()).get_lines()
        assert set(comparison.colours) <= {line.get_color() for line in lines}


def test_each_figure_takes_axes_and_leaves_matplotlib_as_it_was(comparison, tmp_path):
    from matplotlib import pyplot

    before = dict(matplotlib.rcParams), pyplot.get_fignums()
    for name in comparison.figures:
        ax = Figure().add_subplot(projection="3d" if name == "surface" else None)
        assert getattr(comparison, f"plot_{name}")(ax) is ax
    comparison.save(tmp_path / "a.pdf", "value", against="time")
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    assert "data:image/png" in comparison._repr_html_()
    assert (dict(matplotlib.rcParams), pyplot.get_fignums()) == before


@pytest.mark.parametrize(
    ("fun", "x0"),
    [
        ("x^4 - 3x^2 + x", [2]),
        ("x^2 - y^2", [1, 1]),
        ("x^2 + y^2", [0, 0]),
        ("0*x + 0*y + 3", [1, 1]),
        ("(x/1e9 - 1)^2 + (1e6*y - 1)^2", [3e9, 0]),
        ("x - ln(x) + y - ln(y)", [5, 0.01]),
    ],
)
def test_awkward_problems_are_drawn_without_a_warning(fun, x0, tmp_path):
    comparison = tw.compare(fun, x0, ["gd", "bfgs", GD(lr=1e3)], options={"maxiter": 2000})
    scene = scene_of(comparison, side=11)
    assert np.isfinite(scene.window).all() and (np.diff(scene.window) > 0).all()
    assert scene.contains(scene.polylines[1].points[0])
    for name in ("paths", "value"):
        comparison.save(tmp_path / "a.png", name)
    assert 'id="map"' in comparison.to_html(live=False)


def test_markup_in_labels_stays_text(tmp_path):
    label = r"_$\notmath$ <b>&"
    comparison = tw.compare("bowl", methods={label: GD(lr=0.1)}, title="$x_$ \x07")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        comparison.save(tmp_path / "a.svg")
    assert label in {text.text for text in ET.parse(tmp_path / "a.svg").iter()}
    assert "<b>&" not in comparison._repr_html_()


def test_a_gif_replays_the_runs(tmp_path):
    tw.compare("bowl", methods=[GD(lr=0.1)], options={"maxiter": 6}).save(tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as animation:
        assert animation.n_frames == 7
        assert animation.convert("RGB").getpixel((0, 0)) == (255, 255, 255)


def test_a_sweep_without_a_minimum_shows_no_scale_of_steps():
    runs = tw.sweep("bowl", vary={"lr": [0.5, 2 / 3, 0.99999]})
    ax = runs.plot_map(Figure().add_subplot())
    assert len(ax.get_yticks()) == 0
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["0.5", "0.667", "0.99999"]


def test_a_map_of_many_variables_is_coarser():
    found = tw.basins(lambda x: np.sum((x - 1) ** 2), np.zeros(600), "l-bfgs")
    assert found.labels.shape == (12, 12) and np.allclose(found.minima, 1)


def test_the_figures_of_sweeps_basins_and_tournaments(tmp_path):
    runs = tw.sweep("bowl", method="momentum", vary={"lr": [0.1, 0.5], "momentum": [0, 0.5]})
    ax = runs.plot_map(Figure().add_subplot())
    assert ax.get_lines()[0].get_xydata().tolist() == [[1, 0], [1, 1]]  # Those that diverged.
    axes = Figure().subplots(2, 2)
    assert runs.plot_paths(axes) is axes and "diverged" in axes[1, 0].get_title("left")
    studies = [
        tw.sweep("bowl", vary={"lr": np.geomspace(0.01, 1, 11)}),
        tw.basins("himmelblau", size=24),
        tw.basins("rastrigin", size=24),
        tw.compare(["bowl", "booth"], methods=["gd", "bfgs"]),
    ]
    for study in studies:
        study.save(tmp_path / "a.png")
        with Image.open(tmp_path / "a.png") as picture:
            assert len(picture.getcolors(2**24)) > 100
