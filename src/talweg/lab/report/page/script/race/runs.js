// What is read off the runs: the best, how each compares with it, and how far a replay has come.
//
// A run has the fields that `run_data` in recording.py gives it. Its `trace` is its history, in
// columns. It comes from Python or from live/runner.js, and the rest of the page does not ask which.

import { data } from "base/data.js";
import { countUpTo, difference, digits, largest } from "base/numbers.js";
import { shownEntries, state } from "base/state.js";
import { envelope } from "plots/lines.js";
import { lookOf } from "plots/looks.js";

/** Return the entry of a method, as pages.py describes it. `recorded` is Python's run, if any. */
export function entryOf({ label, hasOwnLabel, method, kernel, run }, look) {
  const settings = Object.fromEntries(method.sliders.map(({ name, value }) => [name, value]));
  return {
    label,
    hasOwnLabel,
    method,
    kernel,
    settings,
    look,
    run,
    recorded: run,
    isHidden: false,
  };
}

/** Return the part of the state with which the page opens. */
export function recordedState() {
  const entries = data.entries.map((given, i) => entryOf(given, lookOf(given.colour, i)));
  return { entries, start: Array.from(data.start), step: Infinity };
}

export const hasSucceeded = (run) => run.verdict === "minimum";
export const hasFailed = (run) => !hasSucceeded(run) && !run.isRunning;
/** Return the value of the minimum that a run has ended near. */
export const floorOf = (run) => run.value - run.remaining;

/** Return the entries that have something to draw. Those that diverge come last, to lie on top. */
export function drawnEntries() {
  const entries = shownEntries().filter((entry) => entry.run?.trace.step.length);
  return entries.sort((a, b) => a.run.hasDiverged - b.run.hasDiverged || b.run.nit - a.run.nit);
}

export const allRuns = () => state.entries.map((entry) => entry.run).filter(Boolean);

/** Return the run that has found the lowest minimum, if any has found one. */
export function bestRun() {
  return allRuns()
    .filter(hasSucceeded)
    .sort((a, b) => a.value - b.value)[0];
}

/** Return how far a run's minimum lies above the best, or 0 if it is the same or as good. */
export function excessOf(run) {
  const best = bestRun();
  if (!hasSucceeded(run) || run === best) return 0;
  const size = Math.max(largest(best.x), largest(difference(state.start, best.x)));
  const isElsewhere = largest(difference(run.x, best.x)) > data.close * size;
  // Values locate a minimum to half their digits, and each floor is only an estimate.
  const descent = Math.abs(run.trace.value[0] - best.value);
  const rounding = Math.sqrt(Number.EPSILON) * Math.abs(best.value) + Number.EPSILON * descent;
  const excess = floorOf(run) - floorOf(best);
  return isElsewhere && excess > rounding + run.remaining + best.remaining ? excess : 0;
}

/** Return the few words that mark a run, unless it has found the best minimum. */
export function outcomeOf(run) {
  if (hasFailed(run)) return run.verdict;
  return excessOf(run) ? "higher minimum" : "";
}

/** Return why a run is marked, or an empty string. */
export function reasonOf(run) {
  if (hasFailed(run)) return run.message;
  const excess = excessOf(run);
  return excess ? `This local minimum lies ${digits(excess, 3)} above the best one found.` : "";
}

/** Return how many rows of a run's trace the replay has reached. */
export const reached = (run) => countUpTo(run.trace.step, state.step);
export const isOver = (run) => state.step >= run.nit;

const outlines = new WeakMap();

/** Return the rows from `first` to `stop` that keep the outline of these columns of a trace. */
export function outline(trace, names, first, stop, detail = 1) {
  if (!outlines.has(trace)) outlines.set(trace, {});
  const known = outlines.get(trace);
  const key = `${names} ${detail} ${stop === trace.step.length}`; // The whole is needed during a replay too.
  if (known[key]?.first !== first || known[key].stop !== stop) {
    known[key] = {
      first,
      stop,
      rows: envelope(
        names.map((name) => trace[name]),
        first,
        stop,
        detail,
      ),
    };
  }
  return known[key].rows;
}
