// Draws curves between two axes.

import { svg } from "base/dom.js";
import { count, digits, within } from "base/numbers.js";
import { isInside, outlineOf, strokesThrough } from "plots/lines.js";
import { groupOf, markers } from "plots/looks.js";
import { tagger } from "plots/stage.js";

/**
 * Draw a chart `{x, y, curves}` on a plot. A curve has its `entry` and its `points`, and may have a
 * line of `theory` and a `tag` for its end.
 */
export function drawChart(plot, view, { x, y, curves }) {
  const axes = plot.layOut(view, [x, y]);
  const tag = tagger(plot.box);
  plot.show(
    axes,
    curves.map((curve) => drawCurve(plot, curve, tag)),
  );
}

function drawCurve(plot, { entry, points, theory, tag: words }, tag) {
  const pixels = points.map(([x, y]) => plot.place(x, y));
  const strokes = strokesThrough(pixels, plot.box);
  const tell = (i) => {
    const [work, level] = points[i];
    const done = plot.x.axis.isCount ? count(work) : digits(work, 3);
    return `${entry.label}\n${done}: ${within(level, plot.y.axis.limits)}`;
  };
  plot.probes.push({ points: pixels, tell });
  const heads = pixels.slice(-1).filter((head) => isInside(head, plot.box));
  const lastSeen = heads[0] ?? strokes.at(-1)?.at(-1);
  return groupOf(
    entry,
    theory && drawTheory(plot, theory),
    svg("path", { class: "line", d: outlineOf(strokes) }),
    markers(entry.look.marker, heads, 5, "head open"), // So that those in one place all show.
    words && lastSeen && tag(lastSeen, entry.label, words),
  );
}

function drawTheory(plot, { label, x, y }) {
  const points = Array.from(x, (step, i) => plot.place(step, y[i]));
  plot.probes.push({ points, tell: () => label });
  return svg("path", { class: "theory", d: outlineOf(strokesThrough(points, plot.box)) });
}
