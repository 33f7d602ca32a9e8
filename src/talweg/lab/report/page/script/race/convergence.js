// The charts of the value and the gradient norm. Their axes follow the runs that are shown.

import { data } from "base/data.js";
import { element } from "base/dom.js";
import { clamp, unitOfTime } from "base/numbers.js";
import { onFrame, state } from "base/state.js";
import { drawChart } from "plots/chart.js";
import { Plot } from "plots/plot.js";
import {
  allRuns,
  bestRun,
  drawnEntries,
  floorOf,
  hasFailed,
  isOver,
  outline,
  reached,
} from "race/runs.js";

const WORK = { iterations: "step", evaluations: "evaluations", time: "seconds" };

export function openCharts() {
  for (const quantity of ["value", "gradient"]) {
    if (!element(quantity)) continue;
    const plot = new Plot(element(quantity));
    onFrame(() => {
      const chart = chartOf(quantity, plot.detail);
      drawChart(plot, `${chart.x.name} ${chart.x.isLog} ${chart.y.name} ${chart.y.isLog}`, chart);
    });
  }
}

function chartOf(quantity, detail) {
  const entries = drawnEntries().filter(({ run }) => quantity === "value" || run.usesGradient);
  const runs = entries.map((entry) => entry.run);
  const { name, levelOf } =
    quantity === "value" ? gaps() : { name: "gradient norm", levelOf: (g) => g };
  const { axis, unit } = workAxis(runs);
  const pointsOf = ({ trace }, stop = trace.step.length) =>
    outline(trace, [quantity], 0, stop, detail)
      .map((row) => [trace[WORK[state.against]][row] / unit, levelOf(trace[quantity][row])])
      .filter(([, level]) => Number.isFinite(level));
  const whole = runs.map((run) => pointsOf(run));
  const curves = entries.map((entry, i) => {
    const { run } = entry;
    const hasTheory = state.against === "iterations" && name !== "value" && isOver(run);
    const points = isOver(run) ? whole[i] : pointsOf(run, reached(run));
    return {
      entry,
      points,
      theory: hasTheory && run.theory[quantity],
      tag: isOver(run) && hasFailed(run) && run.verdict,
    };
  });
  const levels = whole.map((points) => points.map(([, level]) => level));
  return { x: axis, y: levelAxis(name, runs, levels), curves };
}

/** Return how a value is drawn, with a name for that: above the lowest minimum, if there is one. */
function gaps() {
  const [best, plain] = [bestRun(), { name: "value", levelOf: (value) => value }];
  if (!best) return plain;
  const floor = floorOf(best);
  if (data.isConstrained) {
    return { name: "|value − best minimum found|", levelOf: (value) => Math.abs(value - floor) };
  }
  let lowest = floor;
  for (const { trace, hasDiverged } of allRuns()) {
    const values = outline(trace, ["value"], 0, trace.step.length).map((row) => trace.value[row]);
    const low = Math.min(floor, ...values.filter((value) => value < floor));
    if (hasDiverged && low < floor) return plain;
    lowest = Math.min(lowest, low);
  }
  const name = `value above the ${lowest === floor ? "best minimum found" : "lowest seen"}`;
  return { name, levelOf: (value) => value - lowest };
}

function workAxis(runs) {
  const works = runs.map((run) => run.trace[WORK[state.against]]);
  const isCount = state.against !== "time";
  const [symbol, unit] = isCount
    ? ["", 1]
    : unitOfTime(Math.max(0, ...works.map((work) => work.at(-1))));
  const totals = works.length ? works.map((work) => work.at(-1) / unit || 1) : [1];
  const most = Math.max(...totals);
  const isLog = most > data.chart.spreadForLog * Math.min(...totals);
  const firsts = works.map((work) => work.find((done) => done > 0) / unit || most);
  const hasZero = works.some((work) => work[0] === 0);
  const limits = around(isLog ? Math.min(...firsts) : 0, most, isLog, hasZero);
  return { axis: { name: isCount ? state.against : `time (${symbol})`, isCount, ...limits }, unit };
}

/** Return an axis that holds all but what diverges or spikes, which is seen to leave. */
function levelAxis(name, runs, levels) {
  const { largest } = data.chart;
  const all = [].concat(...levels);
  const isLog = all.every((level) => level >= 0) && all.some(Boolean);
  const seen = levels
    .flatMap((own, i) => (runs[i].hasDiverged ? own.slice(0, 2) : own))
    .filter((level) => !isLog || level > 0)
    .map((level) => clamp(level, isLog ? 1 / largest : -largest, largest));
  if (!seen.length) seen.push(+isLog);
  const low = seen.reduce((a, b) => Math.min(a, b));
  let high = seen.reduce((a, b) => Math.max(a, b));
  const ends = levels.flatMap((own, i) =>
    own.length ? [own[0], own.at(runs[i].hasDiverged - 1)] : [],
  );
  const top = Math.max(low, ...ends);
  if (top > low) high = Math.min(high, isLog ? 1e4 * top : top + 2 * (top - low));
  if (isLog && runs.some((run) => run.hasDiverged)) high *= 30;
  return { name, ...around(low, high, isLog, all.includes(0)) };
}

/** Return the limits of an axis with its margins, and where a logarithmic one shows zero. */
function around(low, high, isLog, hasZero) {
  if (!isLog) {
    const wanted = data.chart.margin * (high - low) || Math.abs(high) || 1;
    const margin = Math.max(wanted, 8 * Number.EPSILON * Math.max(-low, high));
    return { limits: [low - margin, high + margin], isLog };
  }
  const margin = Math.max(Math.exp(data.chart.margin * (Math.log(high) - Math.log(low))), 1.2);
  const zero = hasZero ? low / Math.max(margin ** 3, 2) : null;
  return { limits: [(zero ?? low) / margin, high * margin], isLog, zero };
}
