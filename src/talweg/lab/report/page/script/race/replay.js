// The replay: a slider, a number and a button that all set the step which the plots show.

import { element, write } from "base/dom.js";
import { arrows, onKeys } from "base/gestures.js";
import { clamp, count } from "base/numbers.js";
import { onFrame, state, update } from "base/state.js";
import { allRuns } from "race/runs.js";

const STOPS = 500; // Of the slider: about one to a pixel.
const SECONDS = 7; // Of a replay, unless that would show a step for longer than the next.
const SECONDS_A_STEP = 0.4;

const lastStep = () => Math.max(0, ...allRuns().map((run) => run.nit));
const shownStep = () => Math.min(state.step, lastStep());

/**
 * Return the maps between steps and the stops of a scale. It has a stop for each step if it can.
 * Otherwise it starts so, and its steps then grow exponentially.
 */
function scaleOf(last, stops) {
  if (last <= stops) return { stops: last, stepAt: (stop) => stop, stopOf: (step) => step };
  let [low, high] = [1, stops * stops]; // Bisection for the stops over which steps grow e-fold.
  while (high / low > 1 + 1e-12) {
    const middle = Math.sqrt(low * high);
    if (middle * Math.expm1(stops / middle) > last) low = middle;
    else high = middle;
  }
  return {
    stops,
    stepAt: (stop) => low * Math.expm1(stop / low),
    stopOf: (step) => low * Math.log1p(step / low),
  };
}

function goTo(step) {
  const whole = Math.max(Math.round(step), 0);
  update({ step: whole < lastStep() ? whole : Infinity });
}

export function openReplay() {
  const [slider, field, button] = ["frame", "step", "play"].map(element);
  let playing = null; // When the replay would have been at its first step, if it is running.
  const seek = (step) => {
    playing = null;
    goTo(step);
  };
  const pace = () => {
    const scale = scaleOf(lastStep(), 90); // Few stops, so that the first steps can be followed.
    return { ...scale, perStop: 1000 * Math.min(SECONDS / scale.stops, SECONDS_A_STEP) };
  };

  slider.addEventListener("input", () => seek(scaleOf(lastStep(), STOPS).stepAt(+slider.value)));
  onKeys(
    slider,
    arrows((right, up) => seek(shownStep() + right + up)),
  );
  field.addEventListener("input", () => field.value && seek(+field.value));
  field.addEventListener("blur", () => update());
  button.addEventListener("click", () => {
    const { stopOf, perStop } = pace();
    const from = state.step < lastStep() ? state.step : 0;
    playing = playing === null ? performance.now() - perStop * stopOf(from) : null;
    update();
  });

  onFrame(() => {
    if (playing !== null) {
      const { stepAt, perStop } = pace();
      goTo(Math.floor(stepAt((performance.now() - playing) / perStop) + 1e-9));
      if (state.step === Infinity) playing = null;
    }
    const { stops, stopOf } = scaleOf(lastStep(), STOPS);
    const step = shownStep();
    Object.assign(slider, { max: stops, ariaValueText: `step ${count(step)}` });
    slider.value = clamp(Math.round(stopOf(step)), 0, stops);
    field.max = lastStep();
    if (document.activeElement !== field) field.value = step;
    write(element("last"), count(lastStep()));
    write(button, playing === null ? "Replay" : "Pause");
  });
}
