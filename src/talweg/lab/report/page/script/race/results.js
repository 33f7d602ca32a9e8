// The table of the runs, with the reason for each failure in its row, and all verdicts in words.

import { element, html, refresh } from "base/dom.js";
import { count, digits, duration, formatValue } from "base/numbers.js";
import { onFrame, state } from "base/state.js";
import { swatch } from "plots/looks.js";
import { hasFailed, outcomeOf, reasonOf } from "race/runs.js";

const LEFT_BEHIND = "This method runs only in Python, and was recorded from another start.";

/** The columns after the method and its verdict. One that is empty in every row is left out. */
const COLUMNS = {
  rate: (run) => (run.rate ? digits(run.rate, 6) : ""),
  tuned: (run) => (run.isTuned ? "yes" : ""),
  iterations: (run) => count(run.nit),
  evaluations: (run) => count(run.nfev),
  time: (run) => duration(run.seconds) + (run.isLive ? "*" : ""),
  value: (run) => (Number.isNaN(run.value) ? "" : formatValue(run.value)),
  distance: (run) => (Number.isNaN(run.distance) ? "" : digits(run.distance, 2)),
};

export function openResults() {
  const host = element("results");
  const steadily = steadier(host);
  let shown = [];
  onFrame(() => {
    const now = state.entries.flatMap(({ run, label, isHidden }) => [run, label, isHidden]);
    if (now.length === shown.length && now.every((item, i) => item === shown[i])) return;
    shown = now;
    steadily(() => refresh(host, table()));
    refresh(element("verdicts"), state.entries.map(verdictOf));
  });
}

function table() {
  const runs = state.entries.map((entry) => entry.run).filter(Boolean);
  const headings = Object.keys(COLUMNS).filter((heading) => runs.some(COLUMNS[heading]));
  const heading = (words, kind) => html("th", { scope: "col", class: kind }, words);
  return html(
    "table",
    {},
    html(
      "thead",
      {},
      html(
        "tr",
        {},
        heading("method"),
        heading("verdict"),
        headings.map((h) => heading(h, "number")),
      ),
    ),
    state.entries.map((entry) => rowsOf(entry, headings)),
  );
}

function rowsOf({ run, label, look, isHidden }, headings) {
  const reason = run ? reasonOf(run) : LEFT_BEHIND;
  const kinds = [
    run && hasFailed(run) ? "failed" : run && reason && "higher",
    (isHidden || !run) && "faint",
  ];
  const cell = (heading) =>
    html("td", { class: "number", "data-heading": heading }, run && COLUMNS[heading](run));
  return html(
    "tbody",
    { class: kinds.filter(Boolean).join(" ") },
    html(
      "tr",
      {},
      html("td", {}, swatch(look), label),
      html("td", { class: "verdict" }, run ? outcomeOf(run) || run.verdict : "not run"),
      headings.map(cell),
    ),
    reason && html("tr", { class: "reason" }, html("td", { colspan: headings.length + 2 }, reason)),
  );
}

function verdictOf({ run, label, look }) {
  return [html("dt", {}, swatch(look), label), html("dd", {}, run?.message ?? LEFT_BEHIND)];
}

/**
 * Return a function that changes `host` without moving what the user is working on below it.
 * Once it has been changed it only grows, and the page scrolls by as much.
 */
function steadier(host) {
  let height = null;
  addEventListener("resize", () => {
    host.style.minHeight = "";
    height = host.offsetHeight;
  });
  return (change) => {
    change();
    const grown = host.offsetHeight - (height ?? host.offsetHeight);
    height = host.offsetHeight;
    host.style.minHeight = `${height}px`;
    if (grown) scrollBy(0, grown);
  };
}
