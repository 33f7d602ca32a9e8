// The page of a tournament.

import "theme.js";
import { data } from "base/data.js";
import { element } from "base/dom.js";
import { followChoice, onFrame, shownEntries, state, update } from "base/state.js";
import { drawChart } from "plots/chart.js";
import { lookOf, openLegends } from "plots/looks.js";
import { Plot } from "plots/plot.js";

/** Return the corners of a curve that keeps each level until the next. */
const staircase = ({ x, y }) =>
  Array.from(x).flatMap((at, i) =>
    i
      ? [
          [at, y[i - 1]],
          [at, y[i]],
        ]
      : [[at, y[i]]],
  );

const entries = data.entries.map(({ label, colour }, i) => ({
  label,
  look: lookOf(colour, i),
  isHidden: false,
}));
update({ entries });

document.body.classList.add("drawn");
followChoice("against");
openLegends();

const plot = new Plot(element("profile"));
onFrame(() => {
  const { x, y, curves } = data.profiles[state.against];
  const shown = shownEntries().map((entry) => ({
    entry,
    points: staircase(curves[entries.indexOf(entry)]),
  }));
  drawChart(plot, state.against, { x, y, curves: shown });
});
requestAnimationFrame(() => (document.body.dataset.ready = "true"));
