// A flat plot: two axes that can be zoomed, and a tip at the pointer.

import { html, svg } from "base/dom.js";
import { arrows, onDrag, onKeys, pointIn } from "base/gestures.js";
import { clamp } from "base/numbers.js";
import { update } from "base/state.js";
import { isInside } from "plots/lines.js";
import { Scale, ticksOf } from "plots/scales.js";
import { CHARACTER, Stage, shortened, text } from "plots/stage.js";

const MARGIN = { top: 30, right: 14, bottom: 42 };
const NEAR = 24; // Pixels from a point within which the tip tells of it.
const FINEST = 1e-12; // Of a range, relative to its ends. Ticks would then all read alike.

export class Plot extends Stage {
  /** The limits of both axes, if the user has chosen them. */
  zoom = null;
  /** For each line that is drawn: its `points`, and `tell(i)`, which describes one. */
  probes = [];
  /** Describes a pixel that is near no line, if anything does. */
  tellGround = null;
  /** Takes the drags and clicks that are not meant to zoom, if `wants(event)`. */
  tool = null;

  constructor(host) {
    super(host, [
      ["Zoom in", "+", () => this.magnify(2)],
      ["Zoom out", "−", () => this.magnify(1 / 2)],
      ["Reset the zoom", "↺", () => this.reset()],
    ]);
    this.tip = html("div", { class: "tip", hidden: "" });
    this.band = html("div", { class: "band", hidden: "" });
    host.append(this.tip, this.band);
    onKeys(host, {
      "+": () => this.magnify(2),
      "=": () => this.magnify(2),
      "-": () => this.magnify(1 / 2),
      0: () => this.reset(),
      ...arrows((...steps) => this.zoomTo(steps.map((step) => [step / 5, 1 + step / 5]))),
    });
    onDrag(host, {
      drag: (from, to, event) => this.drag(from, to, event),
      drop: (from, to) => this.drop(from, to),
      click: (at, event) => this.tool?.wants(event) && this.tool.click(at),
      cancel: () => (this.band.hidden = true),
    });
    host.addEventListener("dblclick", () => this.reset());
    host.addEventListener("pointermove", (event) => this.hover(pointIn(host, event), event));
    host.addEventListener("pointerleave", () => (this.tip.hidden = true));
  }

  /**
   * Fit two axes into the plot, as `x` and `y` in its `box`, and return their drawing. A zoom lasts
   * as long as the `view` does. `aspect` is the width over the height, if that matters.
   */
  layOut(view, axes, { aspect = null, aside = 0, hasGrid = true } = {}) {
    if (view !== this.view) Object.assign(this, { view, zoom: null });
    const [across, up] = axes.map((axis, i) => ({
      ...axis,
      limits: this.zoom?.[i] ?? axis.limits,
    }));
    let height = this.height - MARGIN.top - MARGIN.bottom;
    const yTicks = ticksOf(up, Math.max(Math.min(height, this.width) / 50, 3));
    const longest = Math.max(5, ...yTicks.map(([, words]) => words.length));
    const left = Math.round(26 + CHARACTER * longest);
    let width = Math.max(this.width - left - MARGIN.right - aside, 1);
    if (aspect)
      [width, height] = [Math.min(width, height * aspect), Math.min(height, width / aspect)];
    this.box = { left, right: left + width, top: MARGIN.top, bottom: MARGIN.top + height };
    this.x = new Scale(across, left, this.box.right);
    this.y = new Scale(up, this.box.bottom, this.box.top);
    Object.assign(this, { aspect, probes: [] });
    const widest = Math.max(...ticksOf(across, 5).map(([, words]) => words.length), 5);
    return this.axes(
      ticksOf(across, Math.max(width / (CHARACTER * widest + 36), 2)),
      yTicks,
      hasGrid,
    );
  }

  axes(xTicks, yTicks, hasGrid) {
    const { left, right, top, bottom } = this.box;
    const rule = (tick, { isLog }, d) => {
      if (isLog && !tick) return svg("path", { class: "zero", d });
      return hasGrid && svg("path", { class: "grid", d });
    };
    const title = ({ name }, length) => shortened(name, length / CHARACTER);
    const middle = (top + bottom) / 2;
    return svg(
      "g",
      {},
      xTicks.map(([tick, words]) => {
        const x = this.x.place(tick);
        return [
          rule(tick, this.x.axis, `M${x} ${top}V${bottom}`),
          text(x, bottom + 16, words, { class: "tick x" }),
        ];
      }),
      yTicks.map(([tick, words]) => {
        const y = this.y.place(tick);
        return [
          rule(tick, this.y.axis, `M${left} ${y}H${right}`),
          text(left - 6, y + 4, words, { class: "tick y" }),
        ];
      }),
      svg("path", { class: "frame", d: `M${left} ${top}H${right}V${bottom}H${left}Z` }),
      text((left + right) / 2, bottom + 35, title(this.x.axis, this.width), { class: "title x" }),
      text(-middle, 12, title(this.y.axis, this.height), {
        class: "title y",
        transform: "rotate(-90)",
      }),
    );
  }

  /** How many times more points than usual a line should keep. */
  get detail() {
    return this.zoom ? 20 : 1;
  }

  place(x, y) {
    return [this.x.place(x), this.y.place(y)];
  }

  /** Show the part of each axis between two shares of its length. */
  zoomTo(shares) {
    const limits = [this.x, this.y].map((scale, i) =>
      shares[i].map((share) => scale.atShare(share)),
    );
    const isSound = ([low, high], i) =>
      Number.isFinite(high - low) &&
      high - low > Math.max(FINEST * Math.max(-low, high), 1e-300) &&
      (low > 0 || ![this.x, this.y][i].axis.isLog);
    if (limits.every(isSound)) this.zoom = limits;
    update();
  }

  magnify(factor) {
    this.zoomTo([0, 1].map(() => [0.5 - 0.5 / factor, 0.5 + 0.5 / factor]));
  }

  reset() {
    this.zoom = null;
    update();
  }

  drag(from, to, event) {
    if (this.band.hidden && this.tool?.wants(event)) return this.tool.drag(to);
    const [[left, right], [top, bottom]] = this.between(from, to);
    this.position(this.band, { left, right, top, bottom });
    this.band.hidden = false;
  }

  drop(from, to) {
    if (this.band.hidden) return;
    this.band.hidden = true;
    const [across, up] = this.between(from, to);
    let shares = [across.map((x) => this.x.shareOf(x)), up.reverse().map((y) => this.y.shareOf(y))];
    const longer = Math.max(...shares.map(([low, high]) => high - low));
    // A map keeps its shape, and a drag along one axis of a chart leaves the other alone.
    if (this.aspect) shares = shares.map(([a, b]) => [(a + b - longer) / 2, (a + b + longer) / 2]);
    else shares = shares.map(([low, high]) => (high - low < longer / 20 ? [0, 1] : [low, high]));
    this.zoomTo(shares);
  }

  /** Return the ranges of pixels that two corners span within the box. */
  between(...corners) {
    const { left, right, top, bottom } = this.box;
    const span = (i, low, high) =>
      corners.map((at) => clamp(at[i], low, high)).sort((a, b) => a - b);
    return [span(0, left, right), span(1, top, bottom)];
  }

  hover(at, event) {
    const words = this.box && !event.buttons && isInside(at, this.box) && this.tell(at);
    this.tip.hidden = !words;
    if (!words) return;
    this.tip.textContent = words;
    const left = clamp(at[0] - this.tip.offsetWidth / 2, 0, this.width - this.tip.offsetWidth);
    Object.assign(this.tip.style, { left: `${left}px`, top: `${at[1] + 18}px` });
  }

  tell(at) {
    let [least, nearest] = [NEAR, () => this.tellGround?.(at)];
    for (const { points, tell } of this.probes) {
      points.forEach(([x, y], i) => {
        const distance = Math.hypot(x - at[0], y - at[1]);
        if (distance <= least) [least, nearest] = [distance, () => tell(i)];
      });
    }
    return nearest();
  }
}
