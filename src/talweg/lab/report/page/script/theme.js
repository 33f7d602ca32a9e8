// The script of every page: a choice of theme, which otherwise is the system's.

import { element } from "base/dom.js";

const choice = element("theme");
const choose = () => (document.documentElement.dataset.theme = choice.value);
choice.addEventListener("change", choose);
choice.parentElement.hidden = false;
choose();
