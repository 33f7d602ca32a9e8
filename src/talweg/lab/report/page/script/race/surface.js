// The paths on the surface, which can be turned. They are drawn over it, so that no hill hides one.

import { data } from "base/data.js";
import { element, svg } from "base/dom.js";
import { arrows, onDrag, onKeys } from "base/gestures.js";
import { clamp, range } from "base/numbers.js";
import { onFrame, update } from "base/state.js";
import { interpolant, paintContours } from "plots/contours.js";
import { outlineOf } from "plots/lines.js";
import { projection, rasterise } from "plots/relief.js";
import { ticksOf } from "plots/scales.js";
import { Stage, shortened, tagger, text } from "plots/stage.js";
import { drawPath, pathOf } from "race/paths.js";
import { drawnEntries } from "race/runs.js";

const DEGREE = Math.PI / 180;
const OPENING = { azimuth: -72 * DEGREE, elevation: 48 * DEGREE };
const SIDE = 400; // Paths are laid out on a square of so many pixels, and then lifted.
const MOST_ADDED = 1500; // Points that make the long steps of one path follow the surface.

export class Surface extends Stage {
  camera = OPENING;
  /** Whether it is near enough to the screen to be worth drawing. */
  isInSight = false;

  constructor() {
    super(element("surface"), [["Reset the camera", "↺", () => this.turnTo(OPENING)]]);
    this.heightAt = interpolant(data.surface.heights);
    let grabbed = null;
    const release = () => (grabbed = null);
    const drag = (from, to) => {
      grabbed ??= this.camera;
      this.turn(grabbed, (to[0] - from[0]) / 2, (from[1] - to[1]) / 2);
    };
    onDrag(this.host, { drag, drop: release, cancel: release });
    onKeys(this.host, {
      0: () => this.turnTo(OPENING),
      ...arrows((right, up) => this.turn(this.camera, 10 * right, 10 * up)),
    });
    this.host.addEventListener("dblclick", () => this.turnTo(OPENING));
    const watch = (changes) => {
      this.isInSight = changes.at(-1).isIntersecting;
      update();
    };
    new IntersectionObserver(watch).observe(this.host);
    // Out of sight, it catches up once the page has come to rest.
    let timer = null;
    onFrame(() => {
      clearTimeout(timer);
      this.host.ariaBusy = "true";
      if (this.isInSight || !this.shown) this.draw();
      else timer = setTimeout(() => this.draw(), 200);
    });
    addEventListener("beforeprint", () => this.draw());
  }

  /** Turn the near side of the surface right and up, by so many degrees. */
  turn({ azimuth, elevation }, right, up) {
    const raised = clamp(elevation - up * DEGREE, 5 * DEGREE, 90 * DEGREE);
    this.turnTo({ azimuth: azimuth - right * DEGREE, elevation: raised });
  }

  turnTo(camera) {
    this.camera = camera;
    update();
  }

  draw() {
    this.host.ariaBusy = "false";
    const box = { left: 0, top: 0, right: this.width, bottom: this.height };
    this.project = projection(this.camera, this.width, this.height);
    this.raster(box, [this.camera], (image) =>
      paintContours(image, data.scenes.whole, rasterise(data.surface.heights, this.camera, image)),
    );
    const tag = tagger(box);
    this.show(
      this.axes(),
      drawnEntries().map((entry) => drawPath(entry, this.lifted(entry.run), tag)),
    );
  }

  lifted(run) {
    const { window } = data.scenes.whole;
    const place = (...at) =>
      at.map((x, i) => (SIDE * (x - window[i][0])) / (window[i][1] - window[i][0]));
    const { strokes, dots, head } = pathOf(run, window, place, {
      left: 0,
      top: 0,
      right: SIDE,
      bottom: SIDE,
    });
    const lift = (point) => {
      const [u, v] = point.map((x) => clamp(x / SIDE, 0, 1));
      return this.project(u, v, this.heightAt(u, v) || 0).slice(0, 2);
    };
    return {
      strokes: subdivided(strokes).map((stroke) => stroke.map(lift)),
      dots: dots.map(lift),
      head: head && lift(head),
    };
  }

  /** Return the two edges of the floor that face the camera, and the upright at its left. */
  axes() {
    const { azimuth, elevation } = this.camera;
    const [u, v] = [Math.cos(azimuth) > 0, Math.sin(azimuth) > 0].map(Number);
    const beyond = (edge, gap) => edge + (edge ? gap : -gap);
    const floor = data.scenes.whole.window.map(([low, high], i) => {
      const ticks = ticksOf({ limits: [low, high] }, 4).map(([at, words]) => [
        (at - low) / (high - low),
        words,
      ]);
      const point = (along, gap) => (i ? [beyond(u, gap), along, 0] : [along, beyond(v, gap), 0]);
      return this.axis(data.names[i], ticks, (along, gap) => this.project(...point(along, gap)));
    });
    const corners = [
      [0, 0],
      [0, 1],
      [1, 0],
      [1, 1],
    ];
    const [leftmost] = corners.sort((a, b) => this.project(...a, 0)[0] - this.project(...b, 0)[0]);
    const upright = (along, gap) => {
      const [x, y] = this.project(...leftmost, along);
      return [x - Math.min(300, this.width / 2.2) * gap, y];
    };
    const [heights, labels] = data.surface.ticks;
    const isSeenFromAbove = elevation > 70 * DEGREE; // The upright is then too short for its ticks.
    return [
      floor,
      !isSeenFromAbove &&
        this.axis(
          "value",
          heights.map((h, i) => [h, labels[i]]),
          upright,
        ),
    ];
  }

  /** Return an axis, whose `pixelAt(along, gap)` lies that share along it and that far outside. */
  axis(name, ticks, pixelAt) {
    const [from, to] = [pixelAt(0, 0), pixelAt(1, 0)];
    const [x, y] = pixelAt(0.5, 0.17);
    const angle = Math.atan((to[1] - from[1]) / (to[0] - from[0])) / DEGREE;
    const label = ([along, words], [x, y] = pixelAt(along, 0.07)) =>
      text(x, y + 4, words, { class: "tick x" });
    return [
      svg("path", { class: "frame", d: outlineOf([[from, to]]) }),
      ticks.map((tick) => label(tick)),
      text(x, y + 4, shortened(name, 36), {
        class: "title",
        transform: `rotate(${angle} ${x} ${y})`,
      }),
    ];
  }
}

/** Return strokes with more points along their long steps. */
function subdivided(strokes) {
  const lengthTo = (to, i, stroke) =>
    i ? Math.hypot(to[0] - stroke[i - 1][0], to[1] - stroke[i - 1][1]) : 0;
  const total = strokes.flatMap((stroke) => stroke.map(lengthTo)).reduce((a, b) => a + b, 0);
  const gap = Math.max(SIDE / 100, total / MOST_ADDED);
  return strokes.map((stroke) =>
    stroke.flatMap((to, i) => {
      const pieces = Math.ceil(lengthTo(to, i, stroke) / gap);
      if (pieces <= 1) return [to];
      return range(pieces).map((k) =>
        stroke[i - 1].map((x, j) => x + ((k + 1) / pieces) * (to[j] - x)),
      );
    }),
  );
}
