// Turns a history of any length into a line that is quick to draw.

const EXACT_ROWS = 80; // A bucket grows by a row for each so many before it...
const BUCKETS = 200; // ...up to this share of all: about two pixels on a linear axis.
const FAR = 1e9; // In pixels. Nearer points are placed exactly, and farther ones by direction.

/**
 * Return the rows before `stop` that keep the outline of some columns: the ends, and the least and
 * greatest of each column in each bucket. So no spike is lost, and an oscillation keeps its width.
 * There are `detail` times more buckets than a whole plot needs.
 */
export function envelope(columns, first, stop, detail) {
  const rows = [];
  const widest = Math.ceil((stop - first) / (detail * BUCKETS));
  for (let from = first; from < stop;) {
    const to = Math.min(
      from + Math.min(Math.ceil((from - first + 1) / (detail * EXACT_ROWS)), widest),
      stop,
    );
    const kept =
      to === from + 1 ? [from] : [].concat(...columns.map((column) => extremes(column, from, to)));
    if (to === stop) kept.push(stop - 1);
    for (const row of kept.sort((a, b) => a - b)) if (row !== rows.at(-1)) rows.push(row);
    from = to;
  }
  return rows;
}

function extremes(column, from, to) {
  let [least, greatest] = [from, from];
  for (let row = from + 1; row < to; row++) {
    if (column[row] < column[least]) least = row;
    else if (column[row] > column[greatest]) greatest = row;
  }
  return [least, greatest];
}

export const isInside = ([x, y], { left, right, top, bottom }) =>
  left <= x && x <= right && top <= y && y <= bottom;

/**
 * Return the strokes of a line through some pixels that lie within a box. They leave out points
 * that are no number, steps shorter than a pixel, and steps that have been drawn before.
 */
export function strokesThrough(points, box) {
  const [strokes, drawn] = [[], new Set()];
  const known = points.filter(([x, y]) => !Number.isNaN(x) && !Number.isNaN(y)).map(nearer);
  const cell = ([x, y]) => Math.round(x) * 4096 + Math.round(y);
  let from = known[0];
  for (const to of known.slice(1)) {
    if (Math.abs(to[0] - from[0]) + Math.abs(to[1] - from[1]) < 1 && to !== known.at(-1)) continue;
    const ends = clipped(from, to, box);
    from = to;
    if (!ends) continue;
    const key = cell(ends[0]) * 4096 ** 2 + cell(ends[1]);
    if (drawn.has(key)) continue;
    drawn.add(key);
    if (strokes.at(-1)?.at(-1) === ends[0]) strokes.at(-1).push(ends[1]);
    else strokes.push(ends);
  }
  return strokes;
}

function nearer(point) {
  const size = Math.max(Math.abs(point[0]), Math.abs(point[1]));
  if (size <= FAR) return point;
  return point.map((x) => (Math.abs(x) === Infinity ? Math.sign(x) * FAR : (x / size) * FAR));
}

/** Return the ends of the part of a segment in a box, or null, as Liang and Barsky do. */
function clipped(from, to, box) {
  if (isInside(from, box) && isInside(to, box)) return [from, to];
  let [enter, leave] = [0, 1];
  for (const [i, low, high] of [
    [0, box.left, box.right],
    [1, box.top, box.bottom],
  ]) {
    const change = to[i] - from[i];
    if (!change && (from[i] < low || from[i] > high)) return null;
    if (!change) continue;
    const crossings = [(low - from[i]) / change, (high - from[i]) / change];
    enter = Math.max(enter, Math.min(...crossings));
    leave = Math.min(leave, Math.max(...crossings));
  }
  const at = (share) => from.map((x, i) => x + share * (to[i] - x));
  return enter > leave ? null : [enter ? at(enter) : from, leave < 1 ? at(leave) : to];
}

/** Return strokes as the `d` of an SVG path. */
export function outlineOf(strokes) {
  const text = ([x, y]) => `${Math.round(10 * x) / 10} ${Math.round(10 * y) / 10}`;
  return strokes.map((stroke) => `M${stroke.map(text).join("L")}`).join("");
}
