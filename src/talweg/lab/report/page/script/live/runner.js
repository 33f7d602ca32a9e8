// Runs one method's kernel a slice at a time, so that a long run never holds up the page.

import { data } from "base/data.js";
import { difference, largest, range } from "base/numbers.js";
import { messageOf } from "live/messages.js";
import { isCurve } from "race/plane.js";

const TIMED = 0.3; // Milliseconds. Browsers blur their clocks, so a quicker run is repeated.

export class Runner {
  /** `kernel` is what `kernel_data` in lab/live/methods.py says of the method. */
  constructor(machine, kernel) {
    const { session, n, rows, columns } = data.live;
    const [step, judge] = [kernel.module, "verdict"].map((name) => machine.entries[name]);
    const calling = (entry) => (number) => Number(entry(BigInt(session), BigInt(number)));
    Object.assign(this, { kernel, machine, step: calling(step), judge: calling(judge) });

    machine.switchTo((this.context = machine.newContext()));
    this.options = machine.allocate(kernel.options.length);
    machine.set({
      ...kernel.fields,
      "solver.options": this.options,
      "solver.memory": machine.allocate(n),
    });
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
    machine.switchTo(this.context);
    const options = machine.floats(this.options, kernel.options.length);
    options.set(kernel.options);
    for (const [name, value] of Object.entries(settings)) {
      for (const [i, intercept, slope] of kernel.sliders[name])
        options[i] = intercept + slope * value;
    }
    machine.floats(machine.get("session.start"), start.length).set(start);
    machine.set({ "session.is_fresh": 1 });
    Object.assign(this, { start, settings, code: null, milliseconds: 0, repeats: 1, read: {} });
  }

  get isRunning() {
    return this.code === null;
  }

  /** Take about a millisecond's steps and, after the last, have the end judged. */
  advance() {
    this.machine.switchTo(this.context);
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
    this.machine.switchTo(this.context);
    const { machine, start, kernel } = this;
    const { verdicts, minima, divergence } = data.live;
    const memory = machine.get("solver.memory") + 8 * machine.get("progress.offset");
    const x = machine.floats(memory, start.length).slice();
    const verdict = this.isRunning ? "running" : (verdicts[this.code] ?? "unverified");
    const isFar =
      verdict !== "minimum" && largest(x) > divergence.ratio * Math.max(largest(start), 1);
    const [nfev, seconds] = [
      machine.get("session.evaluations"),
      this.milliseconds / this.repeats / 1000,
    ];
    const run = {
      ...{ verdict, x, nfev, seconds, isLive: true, isRunning: this.isRunning, theory: {} },
      hasDiverged: isFar || divergence.verdicts.includes(verdict),
      usesGradient: !kernel.fields["blank.gradient_free"],
      rate: this.settings.lr ?? kernel.rate,
      nit: machine.get("progress.nit"),
      value: machine.get("progress.value"),
      remaining: machine.get("session.remaining"),
      distance: minima.length
        ? Math.min(...minima.map((at) => Math.hypot(...difference(x, at))))
        : NaN,
      trace: this.trace(seconds / Math.max(nfev, 1)),
    };
    return { ...run, message: messageOf(run, this) };
  }

  /** Return the history by columns, with the points projected, and the time shared by evaluations. */
  trace(secondsEach) {
    const { n, columns: at } = data.live;
    const [rows, stride] = ["logbook.rows", "logbook.stride"].map((name) => this.machine.get(name));
    const table = this.machine.floats(this.table, rows * (at.x + n));
    // Rows that have been read stay, unless the table has been thinned. The last may be rewritten.
    const first = stride === this.read.stride ? Math.max(this.read.rows - 1, 0) : 0;
    this.read = { rows, stride };
    const { step, u, v, value, gradient, evaluations, seconds } = this.columns;
    const gather = (out, places) => combine(out, table, at.x + n, first, rows, places);
    const along = (axis) =>
      range(n)
        .filter((i) => axis[i])
        .map((i) => [at.x + i, axis[i], data.plane.origin[i]]);
    const plain = (place) => [[place, 1, 0]];
    gather(step, plain(at.nit));
    gather(value, plain(at.value));
    gather(gradient, plain(at.gradient_norm));
    gather(evaluations, plain(at.nfev));
    gather(u, along(data.plane.axes[0]));
    gather(v, isCurve ? plain(at.value) : along(data.plane.axes[1]));
    combine(seconds, evaluations, 1, 0, rows, [[0, secondsEach, 0]]);
    return Object.fromEntries(
      Object.entries(this.columns).map(([name, all]) => [name, all.subarray(0, rows)]),
    );
  }
}

/** Set some rows of `out` to a sum of terms `weight * (table[row, place] - origin)`. */
function combine(out, table, width, first, stop, terms) {
  out.fill(0, first, stop);
  for (const [place, weight, origin] of terms) {
    for (let row = first; row < stop; row++)
      out[row] += weight * (table[row * width + place] - origin);
  }
}
