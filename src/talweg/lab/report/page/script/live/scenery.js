// The landscape in any window, from the function's own program: for a zoom, and for a new end.

import { data } from "base/data.js";
import { clamp, difference, digits, largest, range, rounded } from "base/numbers.js";
import { state } from "base/state.js";
import { embed, isCurve, project } from "race/plane.js";
import { bestRun } from "race/runs.js";

/** Return the nearest point within the bounds. */
export function withinBounds(x) {
  const { bounds } = data.live;
  return bounds ? x.map((own, i) => clamp(own, bounds[0][i], bounds[1][i])) : x;
}

export class Scenery {
  constructor(machine) {
    this.machine = machine;
    this.point = machine.allocate(data.live.n);
    this.end = data.scenes.end;
  }

  /** Return the function, with NaN where it has no value. It holds until the memory grows. */
  evaluator() {
    const { machine, point } = this;
    const words = [data.live.valueFrame, point, point, point].map(BigInt);
    const all = machine.floats(0);
    return (x) => {
      all.set(x, point / 8);
      const answer = Number(machine.entries.program(...words));
      return answer && Number.isFinite(all[answer / 8]) ? all[answer / 8] : NaN;
    };
  }

  /** Return the scene of the present view. That of the end follows the best minimum. */
  home() {
    const best = state.view === "end" && bestRun();
    if (!best) return data.scenes[state.view];
    const middle = project(best.x);
    const isAround = ({ window }) =>
      middle.every(
        (at, i) =>
          Math.abs(2 * at - window[i][0] - window[i][1]) < (window[i][1] - window[i][0]) / 2,
      );
    if (isAround(data.scenes.end)) return data.scenes.end;
    if (isAround(this.end)) return this.end;
    const [across, up] = data.scenes.end.window.map(([low, high]) => (high - low) / 2);
    const level = isCurve ? best.value + 0.9 * up : middle[1]; // A minimum lies low in a picture.
    this.end = this.sampled([
      [middle[0] - across, middle[0] + across],
      [level - up, level + up],
    ]);
    return this.end;
  }

  at(window, home) {
    if (!window) return home;
    if (this.zoomed?.window !== window) this.zoomed = this.sampled(window);
    return this.zoomed;
  }

  sampled(window) {
    const { side } = data.live;
    const length = isCurve ? 4 * side : side;
    const [across, up] = window.map(([low, high]) =>
      range(length).map((i) => low + (i / (length - 1)) * (high - low)),
    );
    const points = isCurve
      ? across.map((u) => embed([u]))
      : up.flatMap((v) => across.map((u) => embed([u, v])));
    const violation = data.live.bounds && Float32Array.from(points, excessOver);
    // Two cells of the values on the bounds let the contours reach the edge.
    const rim = 2 * largest(difference(points[0], points[isCurve ? 1 : length + 1]));
    const valueAt = this.evaluator();
    const valueOf = (x, i) => (violation?.[i] > rim ? NaN : valueAt(withinBounds(x)));
    const values = Float64Array.from(points, valueOf);
    if (isCurve) return { window, violation, values };
    const scale = scaleOf(values);
    const heightOf = (value) =>
      Math.log1p(Math.max(value - scale.low, 0) / scale.knee) / scale.span;
    return {
      window,
      violation,
      equalities: [],
      scale,
      heights: values.map(heightOf),
      ticks: ticksOf(scale, heightOf),
    };
  }
}

/** Return how far a point lies beyond the bounds of the variables that are free. */
function excessOver(x) {
  const [lower, upper] = data.live.bounds;
  const excesses = x.map((own, i) =>
    lower[i] < upper[i] ? Math.max(lower[i] - own, own - upper[i]) : -Infinity,
  );
  return clamp(Math.max(...excesses), -1e30, 1e30);
}

/** Return a scale like `HeightScale`, which is linear over the lowest twentieth of the picture. */
function scaleOf(values) {
  const sorted = values.filter((value) => Math.abs(value) < 1e300).sort();
  const [low = 0, shoulder, top] = [0, 0.05, 0.995].map(
    (share) => sorted[Math.floor(share * sorted.length)],
  );
  const extent = top - low || Math.abs(low) || 1;
  const knee = shoulder - low || extent;
  return { low, knee, span: Math.log1p(extent / knee) };
}

function ticksOf({ low, knee, span }, heightOf) {
  const values = [0.1, 0.3, 0.5, 0.7, 0.9].map((height) => {
    const rise = knee * Math.expm1(height * span);
    return rounded(low + rise, 0.1 * span * (rise + knee));
  });
  return [values.map(heightOf), values.map((value) => digits(value, 12))];
}
