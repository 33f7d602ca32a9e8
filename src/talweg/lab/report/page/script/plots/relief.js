// A grid of heights as a camera sees it: an orthographic projection, and a rasteriser.

const RELIEF = 0.42; // The height of the surface, for a width of 1.
const LIGHT = [-0.25, -0.43, 0.87]; // From the left of the opening view, 60° up.

/** Return what maps a point of the unit cube to its pixel in a box, and to its nearness. */
export function projection({ azimuth, elevation }, width, height) {
  const [cos, sin, up, level] = [
    Math.cos(azimuth),
    Math.sin(azimuth),
    Math.sin(elevation),
    Math.cos(elevation),
  ];
  // Whatever the azimuth, the diagonal fits, with room for the labels.
  const size = Math.min(
    width / (Math.SQRT2 + 0.42),
    height / (Math.SQRT2 * up + RELIEF * level + 0.1),
  );
  return (u, v, h) => {
    const right = (v - 0.5) * cos - (u - 0.5) * sin;
    const towards = (u - 0.5) * cos + (v - 0.5) * sin;
    const z = RELIEF * (h - 0.5);
    return [
      width / 2 + size * right,
      height / 2 + size * (towards * up - z * level),
      towards * level + z * up,
    ];
  };
}

/** Return the point `u`, `v` of the surface that each pixel shows, and its `shade`. */
export function rasterise(heights, camera, { width, height }) {
  const side = Math.sqrt(heights.length);
  const project = projection(camera, width, height);
  const blank = (value) => new Float32Array(width * height).fill(value);
  const target = {
    width,
    height,
    nearness: blank(-Infinity),
    u: blank(NaN),
    v: blank(NaN),
    shade: blank(0),
  };
  const vertices = Array.from(heights, (h, at) => {
    const u = (at % side) / (side - 1);
    const v = Math.floor(at / side) / (side - 1);
    const [x, y, nearness] = project(u, v, h);
    return { x, y, nearness, u, v, shade: shadeAt(heights, at, side) };
  });
  for (let at = 0; at < heights.length - side; at++) {
    if (at % side === side - 1) continue;
    fillTriangle(target, vertices[at], vertices[at + 1], vertices[at + side]);
    fillTriangle(target, vertices[at + side + 1], vertices[at + side], vertices[at + 1]);
  }
  return target;
}

function shadeAt(heights, at, side) {
  const slope = (step, position) => {
    const [before, after] = [position > 0, position < side - 1];
    return (
      (RELIEF * (side - 1) * (heights[at + step * after] - heights[at - step * before])) /
      (before + after)
    );
  };
  const [across, up] = [slope(1, at % side), slope(side, Math.floor(at / side))];
  const lit = (LIGHT[2] - across * LIGHT[0] - up * LIGHT[1]) / Math.hypot(across, up, 1);
  return 0.08 + 0.3 * (1 - (lit > 0 ? lit : 0));
}

/** Interpolate over a triangle by barycentric weights. One with a corner of NaN has no pixels. */
function fillTriangle(target, a, b, c) {
  const area = (b.x - a.x) * (c.y - a.y) - (c.x - a.x) * (b.y - a.y);
  const left = Math.max(Math.ceil(Math.min(a.x, b.x, c.x)), 0);
  const right = Math.min(Math.max(a.x, b.x, c.x), target.width - 1);
  const top = Math.max(Math.ceil(Math.min(a.y, b.y, c.y)), 0);
  const bottom = Math.min(Math.max(a.y, b.y, c.y), target.height - 1);
  for (let y = top; y <= bottom; y++) {
    for (let x = left; x <= right; x++) {
      const q = ((x - a.x) * (c.y - a.y) - (c.x - a.x) * (y - a.y)) / area;
      const r = ((b.x - a.x) * (y - a.y) - (x - a.x) * (b.y - a.y)) / area;
      const p = 1 - q - r;
      if (!(Math.min(p, q, r) >= -1e-9)) continue; // A shared edge must not fall between two.
      const at = y * target.width + x;
      const nearness = p * a.nearness + q * b.nearness + r * c.nearness;
      if (nearness < target.nearness[at]) continue;
      target.nearness[at] = nearness;
      target.u[at] = p * a.u + q * b.u + r * c.u;
      target.v[at] = p * a.v + q * b.v + r * c.v;
      target.shade[at] = p * a.shade + q * b.shade + r * c.shade;
    }
  }
}
