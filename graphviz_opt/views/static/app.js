// The explorer. A host, which is the notebook's widget or the report, supplies:
//   fetch(keys)    a promise of the first of these scenes that it can make, or of {error}
//   prepare(keys)  a hint that these scenes will be wanted soon (optional)
//   request(what)  asks Python to do something (absent in a report)
//   canLayOut      whether any scene can be had, and not only those that were prepared
//   onRoute(route) hears of every move (optional)

import { subjectOf } from "./camera.js";
import { breadcrumbs, caption, headline, legend, panel, stepper, tabs } from "./chrome.js";
import { button, fill, html, update } from "./dom.js";
import { History } from "./history.js";
import { Inspector, Search } from "./inspector.js";
import { formatRoute, handleKey, resolve } from "./navigation.js";
import { Panes } from "./panes.js";
import { Pipeline } from "./pipeline.js";
import { pictureOfCharts, pictureOfPanes, savePicture } from "./saving.js";

const STEPS_AHEAD = 16;
const MESSAGE_DELAY_MS = 150;

export class App {
  constructor(model, findings, host) {
    Object.assign(this, { history: new History(model), findings, host, route: {}, emphasis: {} });
    this.pipeline = new Pipeline(this);
    this.panes = new Panes(this);
    this.inspector = new Inspector(this);
    this.search = new Search(this);
    this.stepper = stepper(this);
    this.headline = html("header.gvo-headline");
    this.tabs = html("div.gvo-tabs", { role: "tablist" });
    this.caption = html("div.gvo-caption", { "aria-live": "polite" });
    this.legend = html("div.gvo-legend");
    this.crumbs = html("div.gvo-crumbs");
    this.panels = html("div.gvo-panels");
    const save = (format) =>
      button(format.toUpperCase(), `Save as ${format.toUpperCase()}`, () => this.save(format));
    const fullScreen = button("⤢", "Full screen (F)", () => this.toggleFullScreen());
    const tools = [this.search.element, save("svg"), save("png"), fullScreen];
    this.toolbar = html("div.gvo-toolbar", this.tabs, tools);
    const footer = html("footer", this.stepper.element, this.legend);
    const stage = html("div.gvo-stage", this.caption, this.crumbs, this.panes.element, footer);
    this.graphs = html("div.gvo-graphs", this.pipeline.element, stage, this.inspector.element);
    // The data attribute keeps JupyterLab from taking the arrow keys for moving between cells.
    const attributes = { tabindex: 0, "data-lm-suppress-shortcuts": true };
    const parts = [this.headline, this.toolbar, this.graphs, this.panels];
    this.element = html("div.gvo", attributes, parts);
    this.element.addEventListener("keydown", (event) => handleKey(this, event));
  }

  // `emphasis` is a {node} or a {block} for the camera to open on.
  go(route, emphasis = {}) {
    const { heat, open } = this.route; // these last until they are changed
    Object.assign(this, { route: { heat, open, ...route }, emphasis });
    this.host.onRoute?.(this.route);
    return this.refresh();
  }

  amend(changes, emphasis) {
    return this.go({ ...this.route, ...changes }, emphasis);
  }

  select(node, time) {
    this.route = { ...this.route, node };
    this.host.onRoute?.(this.route);
    this.keepingFocus(() => this.showSelection(time));
  }

  openTab(tab) {
    const canRun = this.host.request && this.history.panels.find(({ id }) => id === tab)?.can_run;
    if (canRun && !this.findings.panels?.[tab]) this.measure(tab);
    this.amend({ tab });
  }

  measure(id) {
    this.host.request({ action: "measure", panel: id });
  }

  setFindings(findings) {
    this.findings = findings;
    this.refresh(true);
  }

  async fetchFigures() {
    const { figures } = await this.host.fetch(["figures"]);
    if (!figures || !this.view) return;
    this.history.figures = figures;
    this.refresh(true);
  }

  hasFocus() {
    return this.host.ownsPage || this.element.matches(":focus-within");
  }

  // Redrawing replaces elements, and the keyboard must not fall back to the notebook.
  keepingFocus(redraw) {
    const focused = this.element.querySelector(":focus");
    redraw();
    if (!focused || (focused.isConnected && focused.checkVisibility())) return;
    const twins = [...this.element.querySelectorAll("[data-key]")];
    const twin = twins.find(({ dataset }) => dataset.key === focused.dataset.key);
    const row = focused.matches(".gvo-row") && this.element.querySelector(".gvo-row[aria-current]");
    (twin || row || this.element).focus({ preventScroll: true });
  }

  async refresh(keepsCamera = false) {
    const { history, route } = this;
    const view = (this.view = resolve(route, history));
    this.tab = history.panels.some(({ id }) => id === route.tab) ? route.tab : null;
    this.keepingFocus(() => this.showSurroundings());
    const waiting = setTimeout(
      () => view === this.view && this.keepingFocus(() => this.panes.say("Laying out…")),
      MESSAGE_DELAY_MS,
    );
    const scene = await this.host.fetch(view.scenes);
    clearTimeout(waiting);
    if (view !== this.view) return;
    this.keepingFocus(() => this.showScene(scene, keepsCamera));
    const near = history.steps.slice(Math.max(0, view.from - 2), view.from + STEPS_AHEAD);
    this.host.prepare?.(near.map((step) => `step/${step.number}`));
  }

  showSurroundings() {
    const { history, findings, route, view, tab } = this;
    update(this.headline, [findings, history.figures], () => headline(this));
    update(this.tabs, [findings, tab], () => tabs(this));
    update(this.legend, [findings, route.heat], () => legend(this));
    update(this.panels, [findings], () => history.panels.map((item) => panel(this, item)));
    for (const item of this.panels.children) item.hidden = item.dataset.panel !== tab;
    this.graphs.hidden = tab != null;
    this.panels.hidden = tab == null;
    this.stepper.slider.value = view.step?.number ?? view.from;
    fill(this.caption, caption(this));
    this.showSelection();
    this.pipeline.show(view);
  }

  showScene(scene, keepsCamera) {
    const { route, view, panes } = this;
    fill(this.crumbs, breadcrumbs(this, scene));
    if (scene.error) return panes.say(scene.error);
    const subject = keepsCamera && scene === panes.detailed ? null : subjectOf(this);
    panes.show(scene, view, route.heat && this.findings.heat, subject);
    this.element.dataset.shown = formatRoute(route);
  }

  showSelection(time = this.view.to) {
    const node = this.history.byId.has(this.route.node) ? this.route.node : null;
    this.inspector.show(node, time);
    this.graphs.classList.toggle("inspecting", node != null);
    this.panes.highlight(node);
  }

  toggleFullScreen() {
    if (document.fullscreenElement) document.exitFullscreen();
    else this.element.requestFullscreen?.();
  }

  save(format) {
    const charts = [...this.panels.querySelectorAll(":scope > :not([hidden]) svg")];
    if (this.tab ? !charts.length : !this.panes.scene) return;
    const picture = this.tab
      ? pictureOfCharts(this.element, charts)
      : pictureOfPanes(this.element, this.panes);
    const name = `${this.history.title} ${formatRoute({ ...this.route, node: null })}`.trim();
    savePicture(picture, name.replace(/[^\w.]+/g, "-"), format);
  }

  destroy() {
    this.view = null;
    this.panes.observer.disconnect();
    this.element.remove();
  }
}
