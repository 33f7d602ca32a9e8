// A live run's verdict in a sentence or two. The kernels decide it, and Python has the long form.

import { data } from "base/data.js";
import { count, digits } from "base/numbers.js";

const PLAIN = {
  minimum: "Found a local minimum, within the tolerance.",
  saddle:
    "This is a saddle point, not a minimum: the gradient vanishes, but a direction leads down.",
  maximum:
    "This is a local maximum, not a minimum: the gradient vanishes, but all directions lead down.",
  plateau: "This is a plateau, not a minimum: the function is level here, or levels off for ever.",
  stalled: "This is not a minimum: the search has stalled, and there is a lower point nearby.",
  unbounded: "The function falls without end. Check its sign, or add bounds.",
};

export function messageOf(run, runner) {
  const get = (name) => runner.machine.get(name);
  switch (run.verdict) {
    case "running":
      return `It has taken ${count(run.nit)} steps so far.`;
    case "diverged":
      return `The iterates diverged: the value reached ${digits(run.value, 3)}. ${adviceOnRate(run, runner)}`;
    case "budget":
      return budgetMessage(run, runner);
    case "undefined":
      return get("progress.started")
        ? "The search stopped where the value or its gradient is undefined."
        : `The function is ${digits(run.value, 3)} at this start. Start where it is finite.`;
    case "unverified":
      return runner.code === data.live.offPath
        ? "The run has reached a point at which only Python can evaluate the function. Run the call below."
        : "No lower point was found, but only Python's further tests can settle this one. Run the call below.";
    default:
      return PLAIN[run.verdict];
  }
}

/** Return the largest stable rate at a curvature, from the method's table over its momentum. */
function limitAt(curvature, { kernel: { reciprocalLimits: table }, settings }) {
  if (!table || !(curvature > 0 && curvature < Infinity)) return Infinity;
  const place = (settings.momentum ?? 0) * (table.length - 1);
  const [below, above = below] = table.slice(Math.floor(place));
  return 1 / (below + (place % 1) * (above - below)) / curvature;
}

function adviceOnRate({ rate }, runner) {
  const curvatures = ["session.curvature", "session.later_curvature"].map((name) =>
    runner.machine.get(name),
  );
  const curvature = curvatures.find((own) => limitAt(own, runner) < (rate ?? Infinity));
  if (curvature === undefined) return "Take smaller steps.";
  const limit = digits(limitAt(curvature, runner), 3);
  return `With a curvature of ${digits(curvature, 3)}, the largest safe rate is ${limit}: choose lr below that.`;
}

function budgetMessage({ nit, rate }, runner) {
  const get = (name) => runner.machine.get(name);
  const what = nit < get("progress.maxiter") ? "evaluations" : "iterations";
  const opening = `The limit on ${what} was reached before a minimum was confirmed.`;
  if (get("session.is_cycle")) {
    return `${opening} It oscillates for ever between two points, so more iterations would not help. Lower lr.`;
  }
  const limit = limitAt(get("session.curvature"), runner);
  return limit < rate
    ? `${opening} The steps overshoot: no rate above ${digits(limit, 3)} is stable along the last.`
    : opening;
}
