// What pages.py has put into the page.

/** Return what serialising.py was given. It packs a number, a list of them or a list of rows. */
export function revive(_, item) {
  if (item?.packed === undefined) return item;
  const { packed, size, shape } = item;
  const numbers = new (size === 4 ? Float32Array : Float64Array)(bytesOf(packed).buffer);
  if (shape.length < 2) return shape.length ? numbers : numbers[0];
  const [rows, columns] = shape;
  return Array.from({ length: rows }, (_, i) => numbers.subarray(i * columns, (i + 1) * columns));
}

export function bytesOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}

export const data = JSON.parse(document.getElementById("data").textContent, revive);
