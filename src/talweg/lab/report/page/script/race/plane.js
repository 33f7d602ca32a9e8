// The plane that the pictures show: the points `origin + coordinates @ axes`, as in plane.py.

import { data } from "base/data.js";
import { difference, largest } from "base/numbers.js";

const { origin, axes } = data.plane;

export const isCurve = axes.length === 1;

export function project(x) {
  return axes.map((axis) => axis.reduce((sum, weight, i) => sum + weight * (x[i] - origin[i]), 0));
}

/** Return a point that is moved along the plane by a step in its coordinates. */
export function moved(x, step) {
  return Array.from(x, (own, i) => axes.reduce((sum, axis, k) => sum + step[k] * axis[i], own));
}

export const embed = (coordinates) => moved(origin, coordinates);

/** Whether the ground that is drawn below a point is not the ground at the point. */
export function isOffPlane(x) {
  const size = Math.max(...data.scenes.whole.window.map(([low, high]) => high - low));
  return x.length > 2 && largest(difference(x, embed(project(x)))) > data.close * size;
}
