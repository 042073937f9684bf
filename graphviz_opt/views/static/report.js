// Hosts the explorer in a file of its own, with scenes that were laid out when it was written.

import { App } from "./app.js";
import { button } from "./dom.js";
import { formatRoute, handleKey, parseRoute } from "./navigation.js";

const UNPREPARED =
  "This report was too large to hold this picture. The explorer in a notebook draws it.";

async function unpacked(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length).map((_, index) => letters.charCodeAt(index));
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

const data = JSON.parse(document.getElementById("gvo-data").textContent);
const { model, findings, scenes, parcels = [] } = data;
const parcelOf = new Map(parcels.flatMap((parcel) => parcel.keys.map((key) => [key, parcel])));

// A large report's scenes are in small parcels, each unpacked when it is first wanted.
async function resource(key) {
  const parcel = parcelOf.get(key);
  if (key in scenes || !parcel) return scenes[key] ?? { error: UNPREPARED };
  parcel.contents ??= unpacked(parcel.data);
  return (await parcel.contents)[parcel.keys.indexOf(key)];
}

const app = new App(model, findings, {
  ownsPage: true,
  fetch: (keys) => resource(keys.find((key) => key in scenes || parcelOf.has(key))),
  prepare: (keys) => setTimeout(() => keys.forEach(resource)),
  onRoute(route) {
    // Browsers limit how often the address may change, and a held arrow key is faster than that.
    clearTimeout(this.pending);
    if (location.hash.slice(1) === formatRoute(route)) return;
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
  (event) => app.element.contains(event.target) || handleKey(app, event),
);
// By now a delayed write may have put the old address back, so the event is asked for the new one.
window.addEventListener("hashchange", ({ newURL }) => app.go(parseRoute(new URL(newURL).hash)));
window.addEventListener("beforeprint", () => app.panes.prepareToPrint());
window.addEventListener("afterprint", () => app.panes.aim());

// The first step would be the slowest, for loading fonts and compiling this script. So it is
// rehearsed before anything is painted.
if ("step/1" in scenes) {
  app.route = { step: 1 };
  await app.refresh();
  app.element.getBoundingClientRect();
  app.panes.say("");
  delete app.element.dataset.shown;
}
app.go(parseRoute(location.hash));
