// Paints a landscape pixel by pixel, for the map and for the surface.
//
// All is one ink of varying opacity, so the same picture serves a light and a dark page.

import { data } from "base/data.js";
import { clamp } from "base/numbers.js";

const INK = [107, 134, 163];
const VEIL = [128, 122, 128];

/** Return the opacity of the band that has this number, counted from the lowest. */
export const opacityOf = (band) => 0.62 * (band / (data.bands - 1)) ** 1.4;
export const INK_COLOUR = `rgb(${INK})`;

/** Return the bilinear interpolant of a square grid over the unit square. Outside, it is NaN. */
export function interpolant(grid) {
  const side = Math.sqrt(grid.length);
  return (u, v) => {
    if (!(u >= 0 && u <= 1 && v >= 0 && v <= 1)) return NaN;
    const x = u * (side - 1);
    const y = v * (side - 1);
    const i = Math.min(Math.floor(x), side - 2);
    const j = Math.min(Math.floor(y), side - 2);
    const at = j * side + i;
    const below = grid[at] + (x - i) * (grid[at + 1] - grid[at]);
    const above = grid[at + side] + (x - i) * (grid[at + side + 1] - grid[at + side]);
    return below + (y - j) * (above - below);
  };
}

/**
 * Paint the contours and the limits of a `scene`. Each pixel of the image shows the point `u`, `v`
 * of its unit square, if that is one, and is darkened by its `shade`.
 */
export function paintContours(image, scene, { u, v, shade }) {
  const { width, data: pixels } = image;
  const sampled = (grid) => {
    const [at, field] = [interpolant(grid), new Float32Array(u.length)];
    for (let i = 0; i < u.length; i++) field[i] = at(u[i], v[i]);
    return field;
  };
  const heights = sampled(scene.heights);
  const violation = scene.violation && sampled(scene.violation);
  const equalities = scene.equalities.map(sampled);
  for (let i = 0; i < u.length; i++) {
    if (!(u[i] >= 0 && u[i] <= 1 && v[i] >= 0 && v[i] <= 1)) continue;
    const stripe = ((i % width) + Math.floor(i / width)) % 12;
    const isUndefined = Number.isNaN(heights[i]);
    let opacity = isUndefined ? 0 : opacityAt(heights, i, width);
    if (shade) opacity += (1 - opacity) * shade[i];

    let veil = violation && violation[i] > 0 ? 0.5 : isUndefined && stripe < 2 ? 0.35 : 0;
    if (violation) veil = Math.max(veil, coverage(violation, i, width, 0, 1.4));
    for (const field of equalities) {
      if (stripe < 8) veil = Math.max(veil, coverage(field, i, width, 0, 1.7));
    }
    opacity = veil + (1 - veil) * opacity;
    const mix = veil && veil / opacity;
    for (let k = 0; k < 3; k++) pixels[4 * i + k] = INK[k] + mix * (VEIL[k] - INK[k]);
    pixels[4 * i + 3] = 255 * opacity;
  }
}

/** Return the opacity of a pixel's band, with that of the nearest contour line. */
function opacityAt(heights, i, width) {
  const level = heights[i] * data.bands;
  const band = opacityOf(clamp(Math.floor(level), 0, data.bands - 1));
  const nearest = clamp(Math.round(level), 1, data.bands - 1) / data.bands;
  return band + (1 - band) * 0.55 * coverage(heights, i, width, nearest, 0.9);
}

/** Return how much of a pixel the line covers on which a field has this `level`. */
function coverage(field, i, width, level, halfWidth) {
  const across = field[(i + 1) % width ? i + 1 : i - 1] - field[i];
  const down = field[i + width < field.length ? i + width : i - width] - field[i];
  const distance = Math.abs(field[i] - level) / Math.sqrt(across * across + down * down);
  return distance < halfWidth ? Math.min(halfWidth - distance, 1) : 0;
}
