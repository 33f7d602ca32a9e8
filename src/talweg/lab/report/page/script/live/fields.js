// Fields in which numbers are typed.

import { element, write } from "base/dom.js";
import { update } from "base/state.js";

const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;

/**
 * Pass the numbers in a field to `take`, which returns what is wrong with them, if anything.
 * Return the function that shows a text in the field, unless the user is typing there.
 */
export function followField(field, take) {
  let typed = null;
  const complain = (fault = "") => {
    field.ariaInvalid = `${!!fault}`;
    write(element("fault"), fault);
  };
  field.addEventListener("input", () => (typed = field.value));
  field.addEventListener("change", () => {
    const words = field.value
      .replaceAll("−", "-")
      .trim()
      .split(/\s*,\s*|\s+/);
    const wrong = words.find((word) => !NUMBER.test(word) || !Number.isFinite(+word));
    const fault = wrong === undefined ? take(words.map(Number)) : `“${wrong}” is not a number.`;
    complain(fault);
    if (!fault) typed = null;
    update();
  });
  let shown = null;
  return (text) => {
    if (text !== shown && typed !== null) complain(); // It has been set in another way.
    if (text !== shown) [shown, typed] = [text, null];
    if (typed === null && field.value !== text) field.value = text;
  };
}
