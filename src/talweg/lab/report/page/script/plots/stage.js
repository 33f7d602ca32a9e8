// What all plots are drawn on: a canvas for a raster, and SVG over it. Both scale for print.

import { button, html, refresh, svg } from "base/dom.js";
import { update } from "base/state.js";

export const CHARACTER = 6.8; // The width of a digit in a plot, and about that of a letter.
const BOLD_CHARACTER = 7.6;
const LINE = 15;
const LONGEST_TAG = 48;

export class Stage {
  /** `tools` has the name, the sign and the action of each button. */
  constructor(host, tools) {
    this.host = host;
    this.canvas = html("canvas");
    this.svg = svg("svg", { "aria-hidden": "true" });
    const buttons = tools.map(([name, sign, act]) => button(name, act, sign));
    const keep = (event) => event.stopPropagation();
    const bar = html("div", { class: "tools", pointerdown: keep, dblclick: keep }, buttons);
    host.append(this.canvas, this.svg, bar);
    this.measure();
    new ResizeObserver(() => this.measure()).observe(host);
  }

  measure() {
    const { clientWidth: width, clientHeight: height } = this.host;
    if (!width || !height || (width === this.width && height === this.height)) return;
    Object.assign(this, { width, height });
    this.svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
    this.host.style.setProperty("--aspect", `${width} / ${height}`);
    update();
  }

  show(...children) {
    refresh(this.svg, children);
  }

  /** Lay a node over a box. */
  position(node, { left, top, right, bottom }) {
    const [across, up] = [this.width, this.height].map((size) => (x) => `${(100 * x) / size}%`);
    const sizes = { width: across(right - left), height: up(bottom - top) };
    Object.assign(node.style, { left: across(left), top: up(top), ...sizes });
  }

  /** Have `paint(image)` fill the canvas over a box, unless nothing that it shows has changed. */
  raster(box, inputs, paint) {
    const density = Math.min(devicePixelRatio, 2); // Beyond, it costs time and shows no more.
    const sides = [box.right - box.left, box.bottom - box.top];
    const [width, height] = sides.map((side) => Math.max(Math.round(side * density), 1));
    const shown = [width, height, ...inputs];
    this.position(this.canvas, box);
    if (this.shown?.every((input, i) => input === shown[i])) return;
    this.shown = shown;
    const image = new ImageData(width, height);
    paint(image);
    Object.assign(this.canvas, { width, height });
    this.canvas.getContext("2d").putImageData(image, 0, 0);
  }
}

export function text(x, y, words, attributes = {}) {
  return svg("text", { x: x.toFixed(1), y: y.toFixed(1), ...attributes }, words);
}

/** Return a text of at most so many characters, without its middle if need be. */
export function shortened(words, most) {
  const [chars, half] = [[...words], Math.floor((most - 1) / 2)];
  return chars.length <= most
    ? words
    : [...chars.slice(0, half), "…", ...chars.slice(-half)].join("");
}

/**
 * Return a function that tags a point with a name and some words, clear of it and of earlier tags.
 * A tag stands at the nearer of the box's top and bottom, where it hides least, with a leader line.
 */
export function tagger(box) {
  const taken = [];
  return ([x, y], name, words) => {
    const room = Math.min((box.right - box.left) / BOLD_CHARACTER, LONGEST_TAG);
    const tag = `${shortened(name, Math.max(room - words.length - 2, 5))}: ${words}`;
    const half = (BOLD_CHARACTER * tag.length) / 2;
    const middle = Math.max(Math.min(x, box.right - half), box.left + half);
    const overlaps = (at) => (other) =>
      other.level === at && Math.abs(other.middle - middle) < other.half + half;
    const inwards = y < (box.top + box.bottom) / 2 ? LINE : -LINE;
    let level = (inwards > 0 ? box.top : box.bottom) + 0.7 * inwards;
    while (Math.abs(level - y) < LINE || taken.some(overlaps(level))) level += inwards;
    taken.push({ middle, half, level });
    const leader = svg("path", { class: "leader", d: `M${x} ${y}V${level}` });
    return [leader, text(middle, level + 4, tag, { class: "tag" })];
  };
}
