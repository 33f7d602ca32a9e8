// Numbers as text, in the formats of plotting/formatting.py, and a little arithmetic.

export const clamp = (number, least, most) => Math.min(Math.max(number, least), most);
export const range = (length) => Array.from({ length }, (_, i) => i);
export const largest = (vector) => vector.reduce((most, x) => Math.max(most, Math.abs(x)), 0);
export const difference = (a, b) => Array.from(a, (x, i) => x - b[i]);

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
export const count = (number) => WHOLE.format(number);

/** Format a number as Python's `g` does. */
export function digits(number, places) {
  if (!Number.isFinite(number)) return Number.isNaN(number) ? "nan" : number > 0 ? "inf" : "-inf";
  const [mantissa, exponent] = number.toExponential(places - 1).split("e");
  if (-4 <= +exponent && +exponent < places) return `${+`${mantissa}e${exponent}`}`;
  return `${+mantissa}e${exponent[0]}${exponent.slice(1).padStart(2, "0")}`;
}

export const formatValue = (value) => digits(value, Math.abs(value) < 1e-9 ? 2 : 7);

/** Format a number so that it differs from those a thousandth of this range away. */
export function within(number, [low, high]) {
  const offset = Math.log10(Math.max(-low, high) / (high - low));
  return digits(number, clamp(Math.ceil(offset) + 4, 7, 17));
}

/** Return the name of the unit that suits a time, and its size in seconds. */
export function unitOfTime(seconds) {
  const units = [
    ["s", 1],
    ["ms", 1e-3],
    ["µs", 1e-6],
  ];
  return units.find(([, size]) => seconds >= 0.9995 * size) ?? units.at(-1);
}

export function duration(seconds) {
  const [unit, size] = unitOfTime(seconds);
  return seconds < 999 ? `${digits(seconds / size, 3)} ${unit}` : `${count(seconds)} s`;
}

/** Return the multiple of a power of ten that is nearest to a number, and within `leeway`. */
export function rounded(number, leeway) {
  const unit = 10 ** Math.floor(Math.log10(leeway));
  return +(Math.round(number / unit) * unit).toPrecision(15);
}

/** Return how many of the ascending numbers in `sorted` are at most `limit`. */
export function countUpTo(sorted, limit) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] <= limit) low = middle + 1;
    else high = middle;
  }
  return low;
}
