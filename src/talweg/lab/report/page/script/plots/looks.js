// How each method is drawn, and the legends that say so.

import { data } from "base/data.js";
import { fill, html, svg } from "base/dom.js";
import { range } from "base/numbers.js";
import { onFrame, state, update } from "base/state.js";

/** Return the outline of a regular polygon with its first corner so many turns from the top. */
function polygon(corners, turn, radius) {
  const angles = range(corners).map((i) => 2 * Math.PI * (i / corners + turn));
  return angles.map((angle) => [radius * Math.sin(angle), -radius * Math.cos(angle)]);
}

/** In the order of `MARKERS` in plotting/colours.py. */
const MARKERS = [
  polygon(12, 0, 1),
  polygon(4, 1 / 8, 1.25),
  polygon(3, 0, 1.35),
  polygon(4, 0, 1.3),
  polygon(3, 1 / 2, 1.35),
  polygon(5, 0, 1.15),
];
export const STAR = polygon(10, 0, 1).map(([x, y], i) => (i % 2 ? [0.45 * x, 0.45 * y] : [x, y]));
const DASHES = ["none", "9 3", "1 4", "9 4 1 4", "14 4 1 4 1 4"];

/** Return the look of this `number`, which differs from the others without its colour too. */
export function lookOf(colour, number) {
  const dashes = DASHES[Math.floor(number / MARKERS.length) % DASHES.length];
  const style = `color: light-dark(${colour}, ${data.onDark[colour]}); --dashes: ${dashes}`;
  return { colour, number, style, marker: MARKERS[number % MARKERS.length] };
}

/** Return a look that none of the `entries` has, in the method's own colour if that is free. */
export function spareLook(own, entries) {
  const looks = entries.map((entry) => entry.look);
  const colours = [own, ...Object.keys(data.onDark)];
  const colour = colours.find((free) => looks.every((look) => look.colour !== free)) ?? own;
  const numbers = range(looks.length + 1);
  return lookOf(
    colour,
    numbers.find((free) => looks.every((look) => look.number !== free)),
  );
}

/** Return one element with a marker of this `shape` at each of the points. */
export function markers(shape, points, radius, kind) {
  const corner = (at, offset) => at.map((x, i) => (x + radius * offset[i]).toFixed(1));
  const outlines = points.map((at) => `M${shape.map((offset) => corner(at, offset)).join("L")}Z`);
  return svg("path", { class: kind, d: outlines.join("") });
}

/** Return the group that holds what is drawn for an entry. */
export function groupOf({ look, label, run }, ...children) {
  const kind = run?.hasDiverged ? "entry diverged" : "entry";
  return svg("g", { class: kind, style: look.style, "data-label": label }, children);
}

export function swatch({ style, marker }) {
  return svg(
    "svg",
    { class: "swatch", viewBox: "0 0 44 14", style, "aria-hidden": "true" },
    svg("path", { class: "line", d: "M1 7H43" }),
    markers(marker, [[36, 7]], 4.5, "head"),
  );
}

/** Keep a button for each method in every legend. It hides the method in all plots. */
export function openLegends() {
  for (const legend of document.querySelectorAll(".legend")) {
    let [listed, buttons] = [null, []];
    onFrame(() => {
      if (listed !== state.entries) {
        listed = state.entries;
        fill(legend, (buttons = listed.map(toggleOf)));
      }
      listed.forEach(({ label, isHidden }, i) => {
        buttons[i].ariaPressed = `${!isHidden}`;
        buttons[i].lastChild.data = label;
      });
    });
  }
}

function toggleOf(entry) {
  const click = () => {
    entry.isHidden = !entry.isHidden;
    update();
  };
  return html("button", { type: "button", click }, swatch(entry.look), entry.label);
}
