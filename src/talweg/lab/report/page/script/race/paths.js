// The path of a run, as the map and the surface draw it.

import { svg } from "base/dom.js";
import { isInside, outlineOf, strokesThrough } from "plots/lines.js";
import { groupOf, markers } from "plots/looks.js";
import { isOffPlane } from "race/plane.js";
import { isOver, outcomeOf, outline, reached } from "race/runs.js";

const MOST_DOTTED = 150; // With more steps in sight, their markers would merge.

/**
 * Return a run's path so far in a window, which `place(u, v)` maps to a box: its `rows` and their
 * `points`, the `strokes` and the `dots` to draw, and its `head` if that is in sight.
 */
export function pathOf(run, window, place, box, { isMagnified, detail } = {}) {
  const { trace } = run;
  const [first, stop] = spanOf(run, window, isMagnified);
  const rows = outline(trace, ["u", "v"], first, Math.min(stop, reached(run)), detail);
  const points = rows.map((row) => place(trace.u[row], trace.v[row]));
  const inside = points.filter((point) => isInside(point, box));
  const isWhole = trace.step[rows.at(-1)] - trace.step[rows[0]] === rows.length - 1;
  const dots = isWhole && stop - first <= MOST_DOTTED ? inside : [];
  const head = inside.at(-1) === points.at(-1) ? inside.at(-1) : undefined;
  return { rows, points, strokes: strokesThrough(points, box), dots, head };
}

/** Return the rows to draw, without oscillations that would only cross the picture. */
function spanOf({ trace: { u, v }, hasDiverged }, [[left, right], [top, bottom]], isMagnified) {
  const isSeen = (_, row) => isInside([u[row], v[row]], { left, right, top, bottom });
  if (hasDiverged) return [0, Math.min(Math.max(u.findLastIndex(isSeen), 0) + 2, u.length)];
  const hasArrived = isMagnified && isSeen(null, u.length - 1);
  return [
    hasArrived
      ? Math.max(
          u.findLastIndex((_, row) => !isSeen(_, row)),
          0,
        )
      : 0,
    u.length,
  ];
}

/** Return the drawing of a path in pixels. `tag` places the words that mark its end. */
export function drawPath(entry, { strokes, dots, head }, tag) {
  const { run, look } = entry;
  const isAloft = isOver(run) && head && isOffPlane(run.x);
  const words =
    isOver(run) && [outcomeOf(run), isAloft && "off the plane"].filter(Boolean).join(", ");
  const [d, lastSeen] = [outlineOf(strokes), head ?? strokes.at(-1)?.at(-1)];
  return groupOf(
    entry,
    run.hasDiverged && svg("path", { class: "halo", d }),
    svg("path", { class: "line", d }),
    markers(look.marker, dots, 2.4, "dots"),
    head && markers(look.marker, [head], 5.5, isAloft ? "head open" : "head"),
    words && lastSeen && tag(lastSeen, entry.label, words),
  );
}
