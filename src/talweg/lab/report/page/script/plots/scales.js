// An axis between two pixels, and its ticks. The axis has the fields of `Axis` in convergence.py.

import { count, digits, range } from "base/numbers.js";

export class Scale {
  constructor(axis, from, to) {
    Object.assign(this, { axis, from, to });
    [this.low, this.high] = Array.from(axis.limits, (limit) => this.warped(limit));
  }

  warped(number) {
    return this.axis.isLog ? Math.log10(number || this.axis.zero) : number;
  }

  /** Return the pixel at which a number is drawn. */
  place(number) {
    const share = (this.warped(number) - this.low) / (this.high - this.low);
    return this.from + share * (this.to - this.from);
  }

  /** Return the number that lies this share of the way along the axis. */
  atShare(share) {
    const warped = this.low + share * (this.high - this.low);
    return this.axis.isLog ? 10 ** warped : warped;
  }

  shareOf(pixel) {
    return (pixel - this.from) / (this.to - this.from);
  }

  numberAt(pixel) {
    return this.atShare(this.shareOf(pixel));
  }
}

/** Return at most about so many round numbers on an axis, each with its text. */
export function ticksOf({ limits: [low, high], isLog, isCount, zero }, most) {
  if (!isLog || high < 5 * low) {
    const ticks = evenTicks(low, high, most, isCount ? 1 : 0);
    return ticks.map((tick) => [tick, isCount ? count(tick) : evenText(tick)]);
  }
  const ticks = logTicks(Math.max(low, 1.5 * (zero ?? 0)), high, most);
  const zeros = low <= zero && zero <= high ? [[0, "0"]] : [];
  return [...zeros, ...ticks.map((tick) => [tick, logText(tick)])];
}

function evenTicks(low, high, most, leastGap) {
  const decade = 10 ** Math.floor(Math.log10((high - low) / most));
  const gaps = [1, 2, 5, 10].map((digit) => digit * decade);
  const gap = Math.max(
    gaps.find((step) => (high - low) / step <= most + 1),
    leastGap,
  );
  const first = Math.ceil(low / gap);
  return range(Math.floor(high / gap) - first + 1).map((i) => (first + i) * gap);
}

function logTicks(low, high, most) {
  const [first, last] = [low, high].map((limit) => Math.floor(Math.log10(limit)));
  const decades = Math.log10(high) - Math.log10(low);
  const leading = 3 * decades <= most ? [1, 2, 5] : [1];
  const stride = Math.ceil(decades / most);
  const powers = range(last - first + 1).map((i) => first + i);
  return powers
    .filter((power) => power % stride === 0)
    .flatMap((power) => leading.map((digit) => +`${digit}e${power}`))
    .filter((tick) => low <= tick && tick <= high);
}

function evenText(tick) {
  const round = +tick.toPrecision(15);
  const isShort = +round.toPrecision(6) === round;
  return digits(round, isShort ? 6 : 15).replace("-", "−");
}

function logText(tick) {
  if (0.01 <= tick && tick < 1e5) return tick < 1 ? `${tick}` : count(tick);
  const [digit, power] = tick.toExponential(0).split("e");
  const raised = [...`${+power}`].map((char) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[char] ?? "⁻").join("");
  return `${digit === "1" ? "" : `${digit}×`}10${raised}`;
}
