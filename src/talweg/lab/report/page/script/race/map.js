// The map: the paths on the contours, or on the curve of a function of one variable.

import { data } from "base/data.js";
import { element, html, svg } from "base/dom.js";
import { count, range, within } from "base/numbers.js";
import { onFrame, state } from "base/state.js";
import { INK_COLOUR, opacityOf, paintContours } from "plots/contours.js";
import { isInside, outlineOf, strokesThrough } from "plots/lines.js";
import { STAR, markers } from "plots/looks.js";
import { Plot } from "plots/plot.js";
import { CHARACTER, tagger, text } from "plots/stage.js";
import { drawPath, pathOf } from "race/paths.js";
import { isCurve, project } from "race/plane.js";
import { drawnEntries } from "race/runs.js";

const shareOf = (number, [low, high]) => (number - low) / (high - low);

export class MapPlot extends Plot {
  /** Gives the scene of the present view, and one for a window within it or beyond. */
  scenery = { home: () => data.scenes[state.view], at: (_, home) => home };

  constructor() {
    super(element("map"));
    this.handle = html("div", { class: "start", title: "The start" });
    this.host.append(this.handle);
    onFrame(() => this.draw());
  }

  draw() {
    const home = this.scenery.home();
    const scene = this.scenery.at(this.view === state.view ? this.zoom : null, home);
    const [width, height] = home.window.map(([low, high]) => high - low);
    const axes = this.layOut(
      state.view,
      [0, 1].map((i) => ({ name: data.names[i], limits: home.window[i] })),
      {
        aspect: data.isToScale ? width / height : null,
        aside: isCurve ? 0 : 14 + CHARACTER * Math.max(4, ...scene.ticks[1].map((t) => t.length)),
        hasGrid: isCurve,
      },
    );
    const window = this.zoom ?? home.window;
    const minima = data.minima
      .map(([u, v]) => this.place(u, v))
      .filter((at) => isInside(at, this.box));
    const tag = tagger(this.box);
    this.show(
      isCurve ? this.curve(scene) : this.contours(scene, window),
      axes,
      drawnEntries().map((entry) => this.path(entry, window, tag)),
      markers(STAR, minima, 6, "landmark"),
    );
    this.placeStart();
  }

  path(entry, window, tag) {
    const { step, u, v } = entry.run.trace;
    const path = pathOf(entry.run, window, (...at) => this.place(...at), this.box, {
      isMagnified: state.view === "end",
      detail: this.detail,
    });
    const tell = (i, row = path.rows[i]) =>
      `${entry.label}\nstep ${count(step[row])}: ${this.pointText(u[row], v[row])}`;
    this.probes.push({ points: path.points, tell });
    return drawPath(entry, path, tag);
  }

  pointText(u, v) {
    return `(${within(u, this.x.axis.limits)}, ${within(v, this.y.axis.limits)})`;
  }

  contours(scene, [across, up]) {
    this.raster(this.box, [scene, ...across, ...up], (image) => {
      const { width, height } = image;
      const [u, v] = [0, 1].map(() => new Float32Array(width * height));
      const row = range(width).map((i) =>
        shareOf(this.x.atShare((i + 0.5) / width), scene.window[0]),
      );
      for (const j of range(height)) {
        u.set(row, j * width);
        v.fill(
          shareOf(this.y.atShare(1 - (j + 0.5) / height), scene.window[1]),
          j * width,
          (j + 1) * width,
        );
      }
      paintContours(image, scene, { u, v });
    });
    this.tellGround = (at) => this.nearestNode(scene, at);
    return this.colourBar(scene);
  }

  /** Describe the point of the grid that is nearest to a pixel. */
  nearestNode({ window, heights, scale: { low, knee, span } }, [x, y]) {
    const last = Math.sqrt(heights.length) - 1;
    const numbers = [this.x.numberAt(x), this.y.numberAt(y)];
    const node = numbers.map((number, i) => Math.round(last * shareOf(number, window[i])));
    if (node.some((i) => i < 0 || i > last)) return null;
    const point = window.map(([from, to], i) => from + (node[i] / last) * (to - from));
    const height = heights[node[1] * (last + 1) + node[0]];
    const value = low + Math.sign(height) * knee * Math.expm1(Math.abs(height) * span);
    const told = Number.isNaN(value)
      ? "undefined"
      : within(value, [low, low + knee * Math.expm1(span)]);
    return `${this.pointText(...point)}: ${told}`;
  }

  colourBar({ ticks: [heights, labels] }) {
    const { right, top, bottom } = this.box;
    const level = (height) => bottom + height * (top - bottom);
    const size = { x: right + 8, width: 10, height: (bottom - top) / data.bands };
    const ink = { ...size, class: "ink", fill: INK_COLOUR };
    return [
      range(data.bands).map((band) =>
        svg("rect", { ...ink, y: level((band + 1) / data.bands), opacity: opacityOf(band) }),
      ),
      svg("path", { class: "frame", d: `M${right + 8} ${top}h10V${bottom}h-10Z` }),
      heights.map((height, i) => text(right + 22, level(height) + 4, labels[i], { class: "tick" })),
    ];
  }

  curve({ window: [[low, high]], values, violation }) {
    const { top, bottom } = this.box;
    const along = (i) => low + (i / (values.length - 1)) * (high - low);
    const pieces = [[]]; // It is broken where the function is undefined.
    values.forEach((value, i) =>
      Number.isNaN(value) ? pieces.push([]) : pieces.at(-1).push(this.place(along(i), value)),
    );
    const strokes = pieces.flatMap((points) => strokesThrough(points, this.box));
    const barred = range(values.length - 1).filter((i) => violation?.[i] > 0);
    const strips = barred.map(
      (i) => this.between(...[i, i + 1].map((k) => this.place(along(k), 0)))[0],
    );
    return [
      svg("path", {
        class: "veil",
        d: strips.map(([a, b]) => `M${a} ${top}H${b}V${bottom}H${a}Z`).join(""),
      }),
      svg("path", { class: "ground", d: outlineOf(strokes) }),
    ];
  }

  placeStart() {
    const [u, v = this.startValue()] = project(state.start);
    const [x, y] = this.place(u, v);
    // On a curve it is kept in reach, however high it lies.
    const level = isCurve ? this.between([x, y || 0])[1][0] : y;
    this.handle.hidden = !isInside([x, level], this.box);
    this.position(this.handle, { left: x, right: x, top: level, bottom: level });
  }

  startValue() {
    return state.entries.find((entry) => entry.run)?.run.trace.value[0] ?? Infinity;
  }
}
