// The one state that every part of the page shows, and the frames in which they show it.

import { element } from "base/dom.js";

export const state = {
  /** The methods: each has a `label`, a `look`, `isHidden` and, in a comparison, its `run`. */
  entries: [],
  /** The initial point. */
  start: null,
  /** The step that the replay has reached. */
  step: Infinity,
  // These three are chosen by the radio buttons of their names.
  view: "whole",
  against: "iterations",
  tool: "zoom",
};

export const shownEntries = () => state.entries.filter((entry) => !entry.isHidden);

const painters = [];
let isDue = false;

/** Have `paint` called in each frame, after those that came before it. */
export function onFrame(paint) {
  painters.push(paint);
}

/** Change the state, and show it in the next frame. Until then the page counts as busy. */
export function update(changes = {}) {
  Object.assign(state, changes);
  if (isDue) return;
  isDue = true;
  document.body.ariaBusy = "true";
  requestAnimationFrame(() => {
    isDue = false;
    for (const paint of painters) paint();
    document.body.ariaBusy = `${isDue}`;
  });
}

/** Let a group of radio buttons set the part of the state that has its name. */
export function followChoice(name) {
  const choose = () => update({ [name]: element(name).querySelector(":checked").value });
  element(name).addEventListener("change", choose);
  choose();
}
