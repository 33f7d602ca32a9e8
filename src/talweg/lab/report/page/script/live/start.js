// The ways to move the start: a click or a drag on the map, the arrow keys, and a field.

import { data } from "base/data.js";
import { element } from "base/dom.js";
import { arrows, onDrag, onKeys } from "base/gestures.js";
import { clamp, rounded } from "base/numbers.js";
import { followChoice, onFrame, state, update } from "base/state.js";
import { followField } from "live/fields.js";
import { withinBounds } from "live/scenery.js";
import { moved, project } from "race/plane.js";

const KEY_STEP = 5; // Pixels, and ten times as many with Shift.

export function openStart(map) {
  /** Move the start along the plane to a pixel, and round it to within one, for a short command. */
  const moveTo = (pixel) => {
    const scales = [map.x, map.y].slice(0, data.plane.axes.length);
    const from = project(state.start);
    const step = scales.map(
      (scale, i) => scale.atShare(clamp(scale.shareOf(pixel[i]), 0, 1)) - from[i],
    );
    const sizes = scales.map((scale) => Math.abs(scale.numberAt(1) - scale.numberAt(0)));
    const start = moved(state.start, step).map((x, i) => {
      const leeway = data.plane.axes.reduce(
        (sum, axis, k) => sum + Math.abs(axis[i]) * sizes[k],
        0,
      );
      return Math.abs(x - state.start[i]) > leeway / 2 ? rounded(x, leeway) : state.start[i];
    });
    update({ start: withinBounds(start) });
  };

  // A double-click only resets the zoom, so it takes back its two clicks.
  let beforeClicks = [];
  const wants = (event) => state.tool === "start" && state.view === "whole" && !event.shiftKey;
  const click = (at) => {
    beforeClicks = [...beforeClicks.slice(-1), state.start];
    moveTo(at);
  };
  map.tool = { wants, click, drag: moveTo };
  map.host.addEventListener("dblclick", (event) => {
    if (wants(event) && beforeClicks.length) update({ start: beforeClicks[0] });
    beforeClicks = [];
  });

  const { handle } = map;
  Object.assign(handle, {
    tabIndex: 0,
    role: "button",
    ariaLabel: "The start. The arrow keys move it.",
  });
  onDrag(
    handle,
    {
      drag: (_, to) => moveTo(to),
      click: () => (beforeClicks = [...beforeClicks.slice(-1), state.start]),
    },
    map.host,
  );
  onKeys(
    handle,
    arrows((right, up, { shiftKey }) => {
      const [[x, y], pixels] = [map.place(...project(state.start)), KEY_STEP * (shiftKey ? 10 : 1)];
      moveTo([x + right * pixels, y - up * pixels]);
    }),
  );

  followChoice("tool");
  const showStart = followField(element("start"), readStart);
  onFrame(() => {
    element("tool").hidden = state.view !== "whole";
    showStart(state.start.join(", "));
  });
}

function readStart(numbers) {
  const { n, variables } = data.live;
  if (numbers.length !== n) return `The start needs a number for each of: ${variables}.`;
  if (withinBounds(numbers).some((x, i) => x !== numbers[i]))
    return "The start must lie within the bounds.";
  update({ start: numbers });
}
