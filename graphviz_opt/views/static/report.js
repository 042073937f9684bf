// Hosts the explorer in a file of its own, with scenes that were laid out when it was written.

import { App } from "./app.js";
import { button } from "./dom.js";
import { formatRoute, parseRoute } from "./route.js";

const UNPREPARED =
  "This report was too large to hold this picture. The explorer in a notebook draws it.";

async function unpacked(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  return new Response(
    new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")),
  ).json();
}

const { model, findings, scenes, packed } = JSON.parse(
  document.getElementById("gvo-data").textContent,
);
const everything = packed ? unpacked(packed).then((rest) => ({ ...scenes, ...rest })) : scenes;

const app = new App(model, findings, {
  ownsPage: true,
  async fetch(keys) {
    const known = keys[0] in scenes ? scenes : await everything;
    return known[keys.find((key) => key in known)] ?? { error: UNPREPARED };
  },
  onRoute(route) {
    // Browsers limit how often the address may change, and a held arrow key is faster than that.
    clearTimeout(this.pending);
    const write = () => window.history.replaceState(null, "", `#${formatRoute(route)}`);
    const isSoon = performance.now() - this.lastWrite < 100;
    if (isSoon) this.pending = setTimeout(write, 100);
    else ((this.lastWrite = performance.now()), write());
  },
});

function switchTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
}

app.toolbar.append(button("◐", "Switch between light and dark", switchTheme));
document.getElementById("gvo-report").replaceChildren(app.element);
document.addEventListener(
  "keydown",
  (event) => app.element.contains(event.target) || app.key(event),
);
window.addEventListener("hashchange", () => app.go(parseRoute(location.hash)));
window.addEventListener("beforeprint", () => app.panes.prepareToPrint());
window.addEventListener("afterprint", () => app.panes.aim());
app.go(parseRoute(location.hash));
