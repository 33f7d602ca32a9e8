// Draws the scenes and charts that pages.py has prepared. Labels arrive already escaped.
"use strict";

const element = (id) => document.getElementById(id);
const chosen = (name) => document.querySelector(`input[name=${name}]:checked`).value;
const data = JSON.parse(element("data").textContent, revive);
const { ink, muted, rule, contour, infeasible } = data.colours;
const heightColours = data.heightColours.map((colour, i) => [i / (data.heightColours.length - 1), colour]);
const font = { family: "system-ui, sans-serif", size: 12, color: ink };
const legend = { orientation: "h", x: 0, y: 0, yref: "container", yanchor: "bottom" };
const config = (...buttons) => ({ responsive: true, displaylogo: false, modeBarButtons: [[...buttons, "toImage"]] });
const flatConfig = () => config("zoom2d", "pan2d", "resetScale2d");

/** Return what serialising.py was given. It packs a number, a list of them or a list of rows. */
function revive(_, item) {
  if (item?.packed === undefined) return item;
  const { packed, size, shape } = item;
  const { buffer } = Uint8Array.from(atob(packed), (char) => char.charCodeAt(0));
  const numbers = Array.from(new (size === 4 ? Float32Array : Float64Array)(buffer));
  if (shape.length < 2) return shape.length ? numbers : numbers[0];
  return Array.from({ length: shape[0] }, (_, i) => numbers.slice(i * shape[1], (i + 1) * shape[1]));
}

const everyNth = (list, n) => list.filter((_, i) => i % n === 0);
const mapGrid = (grid, change) => grid.map((row, j) => row.map((v, i) => (Number.isFinite(v) ? change(v, i, j) : null)));
const heightOf = ({ low, knee, span }, value) => (Math.sign(value - low) * Math.log1p(Math.min(Math.abs(value - low) / knee, 1e300))) / span;
const clamp = (number, least, most) => Math.min(Math.max(number, least), most);
/** Return the format that tells apart numbers which differ by a thousandth of this range. */
const formatFor = ([low, high]) => `.${clamp(Math.ceil(Math.log10(Math.max(-low, high) / (high - low))) + 4, 7, 17)}~g`;

function axis(text, range, isLog = false) {
  return {
    title: { text, standoff: 8 },
    type: isLog ? "log" : "linear",
    range: isLog ? range.map(Math.log10) : [...range],
    exponentformat: "power",
    tickfont: { color: muted },
    gridcolor: "#e8ecf0",
    linecolor: rule,
    zeroline: false,
    automargin: true,
  };
}

/** Return the coordinates at which numbers are drawn, as `Axis.placed` does. */
const placed = (numbers, { zero }) => numbers.map((number) => (number === 0 ? (zero ?? 0) : number));

function traceOf(curve, { x, y }, isProfile) {
  const trace = {
    x: placed(curve.x, x),
    y: placed(curve.y, y),
    customdata: curve.x.map((work, i) => [work, curve.y[i]]),
    name: curve.label,
    mode: "lines",
    legendgroup: curve.colour,
    hoverlabel: { namelength: -1 },
    hovertemplate: `%{customdata[0]:${x.is_count ? ",d" : ",.3~r"}}: %{customdata[1]:${formatFor(y.limits)}}`,
    line: { color: curve.colour, width: 2, shape: isProfile ? "hv" : "linear" },
  };
  // A line of theory has a slope to show, and no values.
  if (curve.is_theory) return { ...trace, showlegend: false, hovertemplate: "", hoverinfo: "name", line: { ...trace.line, width: 1.2, dash: "dash" } };
  // SVG cannot place a marker, even one of no size, at 1e38 pixels. Plotly clips only the lines.
  const isFar = !y.is_log && curve.y.some((level) => Math.abs(level) > 1e30 * (y.limits[1] - y.limits[0]));
  if (!curve.marker || isFar) return trace;
  // Open, so that those in one place do not hide each other.
  const size = curve.x.map((_, i) => (i === curve.x.length - 1 ? 10 : 0));
  return { ...trace, mode: "lines+markers", marker: { symbol: `${curve.marker}-open`, size, opacity: 1, color: curve.colour, line: { width: 2 } } };
}

/** Return the line on which the logarithmic axis `own` shows zero. */
const zeroLine = (own, other, at) => ({
  type: "line", layer: "below", line: { color: muted, width: 1, dash: "dot" },
  [`${own}0`]: at, [`${own}1`]: at, [`${other}ref`]: "paper", [`${other}0`]: 0, [`${other}1`]: 1,
  label: { text: "0", textangle: 0, font: { color: muted }, ...(own === "x" ? { xanchor: "left", padding: 4 } : { textposition: "end", yanchor: "bottom" }) },
});

function drawChart(id, chart) {
  const { x, y } = chart;
  const traces = chart.curves.map((curve) => traceOf(curve, chart, id === "profile"));
  const [xaxis, yaxis] = [x, y].map(({ name, limits, is_log }) => axis(name, limits, is_log));
  // Whole decades, or whole steps.
  if (x.is_log ? x.limits[1] > 30 * x.limits[0] : x.is_count && x.limits[1] < 8) xaxis.dtick = 1;
  const shapes = [x.zero && zeroLine("x", "y", x.zero), y.zero && zeroLine("y", "x", y.zero)].filter(Boolean);
  const layout = { font, legend: { ...legend, itemsizing: "constant" }, showlegend: true, xaxis, yaxis, shapes, margin: { t: 24, r: 12, b: 50, l: 60 } };
  return Plotly.react(id, traces, layout, flatConfig());
}

const drawCharts = () => Promise.all(Object.entries(data.charts).map(([id, charts]) => drawChart(id, charts[chosen("against")])));

const quiet = { showlegend: false, hoverinfo: "skip" };
const shade = `${infeasible}59`;
/** A trace that shades where its `z` is positive. */
const region = {
  type: "contour",
  contours: { start: 0, end: 0, size: 1 },
  colorscale: [[0, `${infeasible}00`], [1, shade]],
  line: { color: infeasible, width: 1.5 },
  showscale: false,
  ...quiet,
};

const pointIn = ({ window: [across, up] }) => `(%{x:${formatFor(across)}}, %{y:${formatFor(up)}})`;

/** Return the traces of the landscape on the map, with its limits. */
function backgroundOf(scene) {
  const key = (name, look) => ({ x: [null], y: [null], name, ...look });
  const keys = [];
  if (scene.violation) keys.push(key("not allowed", { mode: "markers", marker: { symbol: "square", size: 14, color: shade } }));
  if (scene.equalities.length) keys.push(key("equality", { mode: "lines", line: { color: infeasible, dash: "dash" } }));
  if (scene.curve) {
    const curve = { x: scene.x, y: scene.curve, mode: "lines", line: { color: contour, width: 3 }, ...quiet };
    if (!scene.violation) return [curve];
    const z = [scene.violation[0], scene.violation[0]];
    return [{ ...region, x: scene.x, y: scene.window[1], z }, curve, keys[0]];
  }
  const size = 1 / data.bands;
  const { low, knee, span } = scene.scale;
  const traces = [{
    type: "contour",
    x: scene.x,
    y: scene.y,
    z: mapGrid(scene.values, (value) => heightOf(scene.scale, value)),
    customdata: scene.values,
    hoverongaps: false,
    hovertemplate: `${pointIn(scene)}: %{customdata:${formatFor([low, low + knee * Math.expm1(span)])}}<extra></extra>`,
    contours: { start: size, end: 1 - size / 2, size },
    colorscale: heightColours,
    connectgaps: false,
    line: { color: `${contour}99`, width: 0.6 },
    colorbar: { tickvals: scene.ticks[0], ticktext: scene.ticks[1], thickness: 12, outlinecolor: rule, tickfont: { color: muted } },
  }];
  const grid = { x: everyNth(scene.x, scene.stride), y: everyNth(scene.y, scene.stride) };
  if (scene.violation) traces.push({ ...region, ...grid, z: scene.violation });
  for (const z of scene.equalities) {
    const lines = { contours: { ...region.contours, coloring: "none" }, line: { ...region.line, dash: "dash" } };
    traces.push({ ...region, ...grid, ...lines, z });
  }
  return [...traces, ...keys];
}

/** Return how many of the points with these `steps` the replay has reached. */
function reached(steps) {
  const step = data.frames[element("frame").value];
  return steps.findLastIndex((own) => own <= step) + 1;
}

const hidden = new Set();

/** Return the traces of a path so far: its line, and a marker at its head. */
function pathOnMap(scene, rank) {
  const polyline = scene.polylines[rank];
  const count = reached(polyline.steps);
  const part = (first) => ({
    x: count ? polyline.x.slice(first, count) : [null], // An empty trace would leave the legend.
    y: count ? polyline.y.slice(first, count) : [null],
    customdata: polyline.steps.slice(first, count),
    name: polyline.label,
    visible: hidden.has(rank) ? "legendonly" : true,
    hoverlabel: { namelength: -1 },
    hovertemplate: `step %{customdata:,}<br>${pointIn(scene)}`,
  });
  const marker = { color: polyline.colour, symbol: polyline.symbol };
  const mode = polyline.dotted ? "lines+markers" : "lines";
  return [
    { ...part(0), meta: rank, legendrank: rank, mode, line: { color: polyline.colour, width: 2 }, marker: { ...marker, size: 6 } },
    { ...part(count - 1), showlegend: false, mode: "markers", marker: { ...marker, size: 12, line: { color: "white", width: 1 } } },
  ];
}

function pathOnSurface(polyline, rank) {
  const [x, y, heights] = polyline.lifted.xyz.map((column) => column.slice(0, reached(polyline.lifted.steps)));
  const z = heights.map((height) => height + 0.012); // Just clear of the surface.
  const shared = { type: "scatter3d", visible: !hidden.has(rank), hoverinfo: "skip" };
  return [
    { ...shared, x, y, z, mode: "lines", line: { color: polyline.colour, width: 5 } },
    { ...shared, x: x.slice(-1), y: y.slice(-1), z: z.slice(-1), mode: "markers", marker: { size: 5, color: polyline.colour } },
  ];
}

const backgrounds = new Map(); // The same objects each time, so that Plotly sees no change in them.
const once = (key, make) => backgrounds.get(key) ?? backgrounds.set(key, make()).get(key);

function drawMap() {
  const view = chosen("view");
  const scene = data.scenes[view];
  const landmark = (name, x, y, symbol, size) => ({
    x, y, name, mode: "markers", hoverinfo: "name", showlegend: x.length > 0,
    marker: { symbol, size, color: "white", line: { color: ink, width: 1.5 } },
  });
  const traces = [
    ...once(view, () => backgroundOf(scene)),
    ...scene.order.flatMap((i) => pathOnMap(scene, i)),
    landmark("start", ...scene.start, "circle", 10),
    landmark("known minimum", ...scene.minima, "star", 12),
  ];
  const [xaxis, yaxis] = [0, 1].map((i) => ({ ...axis(scene.names[i], scene.window[i]), showgrid: !!scene.curve, constrain: "domain" }));
  if (scene.toScale) yaxis.scaleanchor = "x";
  const plot_bgcolor = scene.curve ? "white" : data.colours.undefined;
  const layout = { font, legend, showlegend: true, xaxis, yaxis, plot_bgcolor, uirevision: view, margin: { t: 28, r: 12, b: 50, l: 50 } };
  return Plotly.react("map", traces, layout, flatConfig());
}

/** Return an axis of the unit square, with round ticks in the variable's own units. */
function unitAxis(text, [low, high]) {
  const decade = 10 ** Math.floor(Math.log10((high - low) / 3));
  const gap = [5, 2, 1].map((digit) => digit * decade).find((step) => (high - low) / step >= 3) ?? decade;
  const first = Math.ceil(low / gap);
  const ticks = Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, i) => (first + i) * gap);
  return spaceAxis(text, ticks.map((tick) => (tick - low) / (high - low)), ticks.map((tick) => `${+tick.toPrecision(12)}`));
}

const spaceAxis = (text, tickvals, ticktext) => ({
  title: { text }, tickvals, ticktext, range: [0, 1.02], tickfont: { color: muted, size: 11 },
  tickangle: 0, gridcolor: rule, zeroline: false, showspikes: false,
});

function drawSurface() {
  const scene = data.scenes.whole;
  if (!element("surface")) return null;
  const unit = everyNth(scene.x.map((_, i) => i / (scene.x.length - 1)), 2);
  const coarse = (change) => everyNth(mapGrid(scene.values, change), 2).map((row) => everyNth(row, 2));
  const isInfeasible = (i, j) => scene.violation?.[Math.floor(j / scene.stride)][Math.floor(i / scene.stride)] > 0;
  const surface = once("surface", () => ({
    type: "surface", x: unit, y: unit,
    z: coarse((value) => clamp(heightOf(scene.surface.scale, value), 0, 1)),
    surfacecolor: coarse((value, i, j) => (isInfeasible(i, j) ? 2 : Math.min(heightOf(scene.scale, value), 1))),
    colorscale: [...heightColours.map(([at, colour]) => [at / 2, colour]), [1, "#8f8f96"]], cmin: 0, cmax: 2, showscale: false, hoverinfo: "skip",
    lighting: { ambient: 0.82, diffuse: 0.25, specular: 0.03, roughness: 0.9 },
    contours: { x: { highlight: false }, y: { highlight: false }, z: { show: true, start: 0, end: 1, size: 1 / data.bands, color: contour, highlight: false } },
  }));
  const space = {
    xaxis: unitAxis(scene.names[0], scene.window[0]),
    yaxis: unitAxis(scene.names[1], scene.window[1]),
    zaxis: spaceAxis("value", ...scene.surface.ticks),
    aspectratio: { x: 1, y: 1, z: 0.45 },
    camera: { eye: { x: 0.55, y: -1.45, z: 1.6 }, center: { x: 0, y: 0, z: -0.15 } },
    hovermode: false,
  };
  const layout = { font, scene: space, showlegend: false, uirevision: "kept", margin: { t: 0, r: 0, b: 0, l: 0 } };
  return Plotly.react("surface", [surface, ...scene.polylines.flatMap(pathOnSurface)], layout, { ...config("resetCameraDefault3d"), scrollZoom: false });
}

let isDrawing = false;

/** Show the frame that the slider is at. While it moves on, skip to where it has got to. */
async function showFrame() {
  const slider = element("frame");
  element("step").value = `step ${data.frames[slider.value].toLocaleString("en")}`;
  if (isDrawing) return;
  isDrawing = true;
  try {
    for (let shown = null; shown !== slider.value; ) {
      shown = slider.value;
      await Promise.all([drawMap(), drawSurface()]);
    }
  } finally {
    isDrawing = false;
  }
}

let replay = null; // Stands for the replay that is running, if one is.

function pause() {
  replay = null;
  element("play").textContent = "Replay";
}

async function play() {
  const slider = element("frame");
  const own = (replay = {});
  element("play").textContent = "Pause";
  if (slider.value === slider.max) slider.value = 0;
  while (replay === own) {
    await Promise.all([showFrame(), new Promise((resume) => setTimeout(resume, Math.min(400, 7000 / slider.max)))]);
    if (replay !== own) break;
    if (slider.value === slider.max) pause();
    else slider.stepUp();
  }
}

async function openComparison() {
  const slider = element("frame");
  slider.max = data.frames.length - 1;
  slider.value = slider.max;
  if (data.scenes.whole.curve) element("surface").remove();
  await showFrame();
  slider.oninput = () => (pause(), showFrame());
  element("play").onclick = () => (replay ? pause() : play());
  element("view").onchange = drawMap;
  element("map").on("plotly_legenddoubleclick", () => false);
  element("map").on("plotly_legendclick", (click) => {
    const rank = click.data[click.curveNumber].meta;
    if (rank !== undefined && !hidden.delete(rank)) hidden.add(rank);
    drawMap();
    drawSurface();
    return false;
  });
}

if (data.scenes && !data.charts.gradient) element("gradient").remove();
element("against").onchange = drawCharts;
Promise.all([data.scenes && openComparison(), drawCharts()]).then(() => (document.body.dataset.ready = "true"));
