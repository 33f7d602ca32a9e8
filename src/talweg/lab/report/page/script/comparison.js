// The page of a comparison.

import "theme.js";
import { data } from "base/data.js";
import { element } from "base/dom.js";
import { followChoice, update } from "base/state.js";
import { LiveLab } from "live/lab.js";
import { openLegends } from "plots/looks.js";
import { openCall } from "race/call.js";
import { openCharts } from "race/convergence.js";
import { MapPlot } from "race/map.js";
import { openReplay } from "race/replay.js";
import { openResults } from "race/results.js";
import { recordedState } from "race/runs.js";
import { Surface } from "race/surface.js";

update(recordedState());
document.body.classList.add("drawn");
if (!data.surface) element("relief").remove();
if (!data.hasGradients) element("gradient").remove();
followChoice("view");
followChoice("against");

// In each frame, the methods run before anything is drawn.
const lab = data.live && new LiveLab();
openReplay();
openLegends();
const map = new MapPlot();
openCharts();
if (data.surface) new Surface();
openCall();
openResults();

await lab?.open(map);
requestAnimationFrame(() => (document.body.dataset.ready = "true"));
