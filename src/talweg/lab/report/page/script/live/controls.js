// The panel with each method's sliders, and the buttons that add and remove methods.

import { data } from "base/data.js";
import { button, element, fill, html, write } from "base/dom.js";
import { countUpTo, range } from "base/numbers.js";
import { onFrame, state, update } from "base/state.js";
import { followField } from "live/fields.js";
import { spareLook, swatch } from "plots/looks.js";
import { labelOf } from "race/call.js";
import { entryOf } from "race/runs.js";

const MOST_METHODS = 30; // So many looks differ without their colours.
const DECADES = 3; // Of a rate's slider, to each side of where it begins.

const RATE = {
  stops: (rate) =>
    range(80 * DECADES + 1).map((i) => +(rate * 10 ** (i / 40 - DECADES)).toPrecision(2)),
  holds: (rate) => rate > 0,
  words: "a number above 0",
};
const DECAY = {
  stops: () => [...range(100).map((i) => i / 100), 0.993, 0.995, 0.997, 0.999, 0.9995, 0.9999],
  holds: (decay) => decay >= 0 && decay < 1,
  words: "at least 0 and below 1",
};

export function openControls() {
  const { addable } = data.live;
  fill(
    element("addable"),
    addable.map(({ method }) => html("option", {}, method.name)),
  );
  element("add").addEventListener("click", () => {
    const added = addable[element("addable").selectedIndex];
    const entry = entryOf(added, spareLook(added.colour, state.entries));
    relabel(entry);
    update({ entries: [...state.entries, entry] });
  });

  let [listed, panels] = [null, []];
  onFrame(() => {
    if (listed !== state.entries) {
      [listed, panels] = [state.entries, state.entries.map(panelOf)];
      fill(
        element("methods"),
        panels.map((panel) => panel.node),
      );
      element("add").disabled = listed.length >= MOST_METHODS;
    }
    for (const panel of panels) panel.show();
  });
}

/** Name an entry after its settings, and unlike any other. A label of the user's own stays. */
function relabel(entry) {
  if (entry.hasOwnLabel) return;
  const taken = state.entries.filter((other) => other !== entry).map((other) => other.label);
  const labels = range(taken.length + 1).map((i) => labelOf(entry) + (i ? ` #${i + 1}` : ""));
  entry.label = labels.find((label) => !taken.includes(label));
}

function panelOf(entry) {
  const remove = () => {
    element("addable").focus(); // The button is about to go.
    update({ entries: state.entries.filter((other) => other !== entry) });
  };
  const [name, cross] = [html("b"), button("Remove", remove, "×")];
  const sliders = entry.kernel ? entry.method.sliders.map((slider) => sliderOf(entry, slider)) : [];
  const note = !entry.kernel && html("div", { class: "note" }, "It runs only in Python.");
  const head = html("div", {}, swatch(entry.look), name, cross);
  return {
    node: html(
      "div",
      { class: "method" },
      head,
      note,
      sliders.map((slider) => slider.node),
    ),
    show() {
      // Its options are below it, and a longer name would push them from under the pointer.
      write(name, entry.hasOwnLabel || !sliders.length ? entry.label : entry.method.name);
      cross.ariaLabel = `Remove ${entry.label}`;
      for (const slider of sliders) slider.show();
    },
  };
}

function sliderOf(entry, { name, value }) {
  const kind = name === "lr" ? RATE : DECAY;
  const stops = [...new Set([value, ...kind.stops(value)])]
    .filter((stop) => kind.holds(stop) && stop < Infinity)
    .sort((a, b) => a - b);
  const set = (number) => {
    entry.settings[name] = number;
    relabel(entry);
    update();
  };
  const slider = html("input", {
    type: "range",
    max: stops.length - 1,
    input: () => set(stops[slider.value]),
  });
  const field = html("input", { type: "text", inputmode: "decimal", autocomplete: "off" });
  const showNumber = followField(field, (numbers) =>
    numbers.length === 1 && kind.holds(numbers[0])
      ? set(numbers[0])
      : `${name} must be ${kind.words}.`,
  );
  return {
    node: html(
      "div",
      { class: "slider", "data-name": name },
      html("span", {}, name),
      slider,
      field,
    ),
    show() {
      const number = entry.settings[name];
      slider.value = Math.max(countUpTo(stops, number) - 1, 0);
      slider.ariaValueText = `${number}`;
      slider.ariaLabel = field.ariaLabel = `${name} of ${entry.label}`;
      showNumber(`${number}`);
    },
  };
}
