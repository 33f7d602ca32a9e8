// The command and the Python call that repeat what is on screen. calls.py has written their parts.

import { data } from "base/data.js";
import { element, write } from "base/dom.js";
import { onFrame, shownEntries, state } from "base/state.js";

/** Return the settings of an entry as options, without those that it leaves at their defaults. */
function optionsOf({ method, settings }) {
  const options = Map.groupBy(method.sliders, (slider) => slider.option);
  return [...options]
    .filter(([, sliders]) => sliders.some(({ name, usual }) => settings[name] !== usual))
    .map(([option, sliders]) => [option, sliders.map(({ name }) => settings[name])]);
}

const asWords = (entry) => [
  ...optionsOf(entry).map(([name, at]) => `${name}=${at}`),
  ...entry.method.words,
];

export function labelOf(entry) {
  const words = asWords(entry);
  return words.length ? `${entry.method.name} (${words.join(", ")})` : entry.method.name;
}

function inCommand(entry) {
  const words = asWords(entry);
  return `--method ${entry.method.name}${words.length ? ":" : ""}${words.join(",")}`;
}

function inPython(entry) {
  const literal = (at) => (at.length > 1 ? `(${at.join(", ")})` : at[0]);
  const items = [
    ...optionsOf(entry).map(([name, at]) => `"${name}": ${literal(at)}`),
    ...entry.method.items,
  ];
  return items.length ? `(${entry.method.source}, {${items.join(", ")}})` : entry.method.source;
}

/** Return a template with the start's numbers, one between each two of its parts. */
const withStart = (parts) =>
  parts.map((part, i) => (i ? `${state.start[i - 1]}${part}` : part)).join("");

function commandOf(entries) {
  const { command } = data.call;
  if (!command || !entries.every(({ method }) => method.isInCommand)) return null;
  return [withStart(command), ...entries.map(inCommand)].join(" \\\n  ");
}

function pythonOf(entries) {
  const [opening, closing] = data.call.python;
  return `${withStart(opening)}${entries.map((entry) => `        ${inPython(entry)},\n`).join("")}${closing}`;
}

export function openCall() {
  for (const id of ["command", "python"]) {
    const copy = element(`copy-${id}`);
    copy.addEventListener("click", async () => {
      getSelection().selectAllChildren(element(id)); // If the browser refuses, Ctrl-C is left.
      await navigator.clipboard?.writeText(element(id).textContent).catch(() => {});
    });
  }
  onFrame(() => {
    const entries = shownEntries();
    const none = !entries.length && "# No method is shown.";
    const command = commandOf(entries);
    element("copy-command").hidden = none || !command;
    write(element("command"), none || (command ?? "# Only Python can state this comparison."));
    write(element("python"), none || pythonOf(entries));
  });
}
