// Builds elements. A string becomes a text node and is never parsed, so users' text stays text.

export const element = (id) => document.getElementById(id);

const isPresent = (item) => item !== null && item !== undefined && item !== false;

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (isPresent(value)) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(isPresent));
  return node;
}

/** Return an HTML element. An attribute that is a function listens for the event of its name. */
export function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function fill(node, ...children) {
  node.replaceChildren();
  return filled(node, {}, children);
}

export function button(name, click, content = name) {
  const label = content === name ? null : name;
  return html("button", { type: "button", "aria-label": label, title: label, click }, content);
}

/** Set the text of a node. The same text is left alone, and with it the user's selection. */
export function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}
