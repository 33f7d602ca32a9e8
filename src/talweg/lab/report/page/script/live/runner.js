// Runs one method's kernel a slice at a time, so that a long run never holds up the page.

import { data } from "base/data.js";
import { difference, largest } from "base/numbers.js";
import { Machine } from "live/machine.js";
import { messageOf } from "live/messages.js";
import { isCurve } from "race/plane.js";

const TIMED = 0.3; // Milliseconds. Browsers blur their clocks, so a quicker run is repeated.

export class Runner {
  /** `kernel` is what `kernel_data` in lab/live/methods.py says of the method. */
  constructor(kernel) {
    const { session, n, rows, columns } = data.live;
    const machine = new Machine();
    // In this order, each leaves the constants of those before it alone.
    const [judge, step] = ["verdict", kernel.module].map((name) => machine.entryOf(name));
    const calling = (entry) => (number) => Number(entry(BigInt(session), BigInt(number)));
    Object.assign(this, { kernel, machine, step: calling(step), judge: calling(judge) });

    this.options = machine.allocate(kernel.options.length);
    machine.set({ ...kernel.fields, "solver.options": this.options, "solver.memory": machine.allocate(n) });
    // Given no memory, a kernel says how much it needs.
    this.begin(data.start, {});
    this.step(0);
    const length = machine.get("progress.reserved");
    machine.set({ "solver.memory": machine.allocate(length), "solver.length": length });
    this.table = machine.allocate((rows + 1) * (columns.x + n));
    machine.set({ "logbook.table": this.table });
    const names = ["step", "u", "v", "value", "gradient", "evaluations", "seconds"];
    this.columns = Object.fromEntries(names.map((name) => [name, new Float64Array(rows + 1)]));
  }

  begin(start, settings) {
    const { machine, kernel } = this;
    const options = machine.floats(this.options, kernel.options.length);
    options.set(kernel.options);
    for (const [name, value] of Object.entries(settings)) {
      for (const [i, intercept, slope] of kernel.sliders[name]) options[i] = intercept + slope * value;
    }
    machine.floats(machine.get("session.start"), start.length).set(start);
    machine.set({ "session.is_fresh": 1 });
    Object.assign(this, { start, settings, code: null, milliseconds: 0, repeats: 1 });
  }

  get isRunning() {
    return this.code === null;
  }

  /** Take about a millisecond's steps and, after the last, have the end judged. */
  advance() {
    const began = performance.now();
    const slice = () => {
      const stop = this.step(data.live.slice);
      this.code = stop ? this.judge(stop) : null;
      if (this.code === data.live.failed) this.code = this.judge(data.live.failed);
    };
    const isFirst = this.machine.get("session.is_fresh");
    slice();
    for (; isFirst && !this.isRunning && performance.now() - began < TIMED; this.repeats++) {
      this.machine.set({ "session.is_fresh": 1 });
      slice();
    }
    this.milliseconds += performance.now() - began;
  }

  /** Return the run so far, in the form of a recorded one. It holds until the next `begin`. */
  run() {
    const { machine, start, kernel } = this;
    const { verdicts, minima, divergence } = data.live;
    const memory = machine.get("solver.memory") + 8 * machine.get("progress.offset");
    const x = machine.floats(memory, start.length).slice();
    const verdict = this.isRunning ? "running" : (verdicts[this.code] ?? "unverified");
    const isFar = verdict !== "minimum" && largest(x) > divergence.ratio * Math.max(largest(start), 1);
    const [nfev, seconds] = [machine.get("session.evaluations"), this.milliseconds / this.repeats / 1000];
    const run = {
      ...{ verdict, x, nfev, seconds, isLive: true, isRunning: this.isRunning, theory: {} },
      hasDiverged: isFar || divergence.verdicts.includes(verdict),
      usesGradient: !kernel.fields["blank.gradient_free"],
      rate: this.settings.lr ?? kernel.rate,
      nit: machine.get("progress.nit"),
      value: machine.get("progress.value"),
      remaining: machine.get("session.remaining"),
      distance: minima.length ? Math.min(...minima.map((at) => Math.hypot(...difference(x, at)))) : NaN,
      trace: this.trace(seconds / Math.max(nfev, 1)),
    };
    return { ...run, message: messageOf(run, this) };
  }

  /** Return the history by columns, with the points projected, and the time shared by evaluations. */
  trace(secondsEach) {
    const { n, columns: at } = data.live;
    const { origin, axes } = data.plane;
    const [across, up = across] = axes;
    const [rows, width] = [this.machine.get("logbook.rows"), at.x + n];
    const table = this.machine.floats(this.table, rows * width);
    const { step, u, v, value, gradient, evaluations, seconds } = this.columns;
    for (let row = 0, first = 0; row < rows; row++, first += width) {
      step[row] = table[first + at.nit];
      value[row] = table[first + at.value];
      gradient[row] = table[first + at.gradient_norm];
      evaluations[row] = table[first + at.nfev];
      seconds[row] = secondsEach * evaluations[row];
      u[row] = v[row] = 0;
      for (let i = 0; i < n; i++) {
        u[row] += across[i] * (table[first + at.x + i] - origin[i]);
        v[row] += up[i] * (table[first + at.x + i] - origin[i]);
      }
      if (isCurve) v[row] = value[row];
    }
    return Object.fromEntries(Object.entries(this.columns).map(([name, all]) => [name, all.subarray(0, rows)]));
  }
}
