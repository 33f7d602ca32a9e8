// The live lab: keeps each method's run in step with the start and with its settings.

import { data } from "base/data.js";
import { element, write } from "base/dom.js";
import { digits } from "base/numbers.js";
import { onFrame, state, update } from "base/state.js";
import { openControls } from "live/controls.js";
import { Machine } from "live/machine.js";
import { Runner } from "live/runner.js";
import { Scenery } from "live/scenery.js";
import { openStart } from "live/start.js";
import { recordedState } from "race/runs.js";

const BUDGET = 12; // Milliseconds of a frame for the methods. What is left goes on in the next.

export class LiveLab {
  /** For each entry: its `runner`, and the `key` of what that was last asked to run. */
  jobs = new Map();

  constructor() {
    onFrame(() => this.isOpen && this.run());
  }

  async open(map) {
    try {
      this.machine = await Machine.load();
      map.scenery = new Scenery(this.machine);
      // A first run has the browser compile, which would otherwise hold up the first drag.
      for (const entry of state.entries.filter(({ kernel }) => kernel))
        this.begin(entry, null).advance();
    } catch (error) {
      write(
        element("mode"),
        `This page is a recording, because this browser cannot run its WebAssembly (${error}).`,
      );
      return;
    }
    this.isOpen = true;
    write(element("mode"), element("mode").dataset.live);
    element("controls").hidden = element("timing").hidden = false;
    element("restore").addEventListener("click", () => update(recordedState()));
    openStart(map);
    openControls();
    onFrame(showTitle);
    update();
  }

  begin(entry, key) {
    const runner = this.jobs.get(entry)?.runner ?? this.runnerFor(entry.kernel);
    this.jobs.set(entry, { runner, key });
    runner.begin(state.start, { ...entry.settings });
    return runner;
  }

  /** Return a runner. Memory is never given back, so that of a removed entry serves again. */
  runnerFor(kernel) {
    for (const [entry, { runner }] of this.jobs) {
      if (entry.kernel !== kernel || state.entries.includes(entry)) continue;
      this.jobs.delete(entry);
      return runner;
    }
    return new Runner(this.machine, kernel);
  }

  run() {
    const deadline = performance.now() + BUDGET;
    const changed = state.entries.filter((entry) => this.needsWork(entry));
    let running = changed.map((entry) => this.jobs.get(entry).runner);
    do {
      for (const runner of running) runner.advance();
      running = running.filter((runner) => runner.isRunning);
    } while (running.length && performance.now() < deadline);
    for (const entry of changed) entry.run = this.jobs.get(entry).runner.run();
    if (running.length) update();
  }

  /** Begin the run that an entry now asks for, unless Python's serves, and say if one is under way. */
  needsWork(entry) {
    const isAsRecorded =
      state.start.every((x, i) => x === data.start[i]) &&
      entry.method.sliders.every(({ name, value }) => entry.settings[name] === value);
    if (!entry.kernel || (isAsRecorded && entry.recorded)) {
      entry.run = isAsRecorded ? entry.recorded : null;
      return false;
    }
    const [job, key] = [this.jobs.get(entry), JSON.stringify([state.start, entry.settings])];
    if (job?.key === key && entry.run?.isLive) return job.runner.isRunning;
    this.begin(entry, key);
    return true;
  }
}

function showTitle() {
  const shown = state.start.slice(0, 4).map((x) => digits(x, 4));
  write(
    document.querySelector("h1"),
    `${data.live.title} from (${shown.join(", ")}${state.start.length > 4 ? ", ..." : ""})`,
  );
}
