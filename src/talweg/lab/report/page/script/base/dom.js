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

/** Like `fill`, for content without listeners. What is unchanged stays, and keeps its layout. */
export function refresh(node, ...children) {
  adopt(node, [...filled(document.createDocumentFragment(), {}, children).childNodes]);
}

function adopt(node, children) {
  const before = [...node.childNodes];
  const hasSameAttributes = (a, b) =>
    a.attributes.length === b.attributes.length &&
    [...a.attributes].every(({ name, value }) => b.getAttribute(name) === value);
  children.forEach((child, i) => {
    const old = before[i];
    if (!old) node.append(child);
    else if (old.isEqualNode(child)) return;
    else if (
      child.hasChildNodes() &&
      old.nodeName === child.nodeName &&
      hasSameAttributes(old, child)
    ) {
      adopt(old, [...child.childNodes]);
    } else old.replaceWith(child);
  });
  for (const extra of before.slice(children.length)) extra.remove();
}

export function button(name, click, content = name) {
  const label = content === name ? null : name;
  return html("button", { type: "button", "aria-label": label, title: label, click }, content);
}

/** Set the text of a node. The same text is left alone, and with it the user's selection. */
export function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}
