// The explorer. A host, which is the notebook's widget or the report, supplies:
//   fetch(keys)    a promise of the first of these scenes that it can make, or of {error}
//   prepare(keys)  a hint that these scenes will be wanted soon (optional)
//   request(what)  asks Python to do something (absent in a report)
//   onRoute(route) hears of every move (optional)

import { caption } from "./caption.js";
import { breadcrumbs, headline, legend, stepper } from "./chrome.js";
import { button, clamp, fill, html } from "./dom.js";
import { History } from "./history.js";
import { Inspector } from "./inspector.js";
import { panel, tabs } from "./panels.js";
import { Panes } from "./panes.js";
import { Pipeline } from "./pipeline.js";
import { formatRoute, resolve } from "./route.js";
import { pictureOfCharts, pictureOfPanes, savePicture } from "./saving.js";
import { Search } from "./search.js";

const STEPS_AHEAD = 16;
const PATIENCE_MS = 150;
const PAN = 80;

export class App {
  constructor(model, findings, host) {
    Object.assign(this, { history: new History(model), findings, host, route: {} });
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
    this.toolbar = html(
      "div.gvo-toolbar",
      {},
      this.tabs,
      this.search.element,
      save("svg"),
      save("png"),
      fullScreen,
    );
    const footer = html("footer", {}, this.stepper.element, this.legend);
    const stage = html("div.gvo-stage", {}, this.caption, this.crumbs, this.panes.element, footer);
    this.graphs = html("div.gvo-graphs", {}, this.pipeline.element, stage, this.inspector.element);
    // The data attribute keeps JupyterLab from taking the arrow keys for moving between cells.
    const attributes = {
      tabindex: 0,
      "data-lm-suppress-shortcuts": true,
      onkeydown: (e) => this.key(e),
    };
    this.element = html(
      "div.gvo",
      attributes,
      this.headline,
      this.toolbar,
      this.graphs,
      this.panels,
    );
  }

  go(route) {
    this.route = { heat: this.route.heat, ...route };
    this.host.onRoute?.(this.route);
    return this.refresh();
  }

  amend(changes) {
    return this.go({ ...this.route, ...changes });
  }

  // The selected node stays selected, so that it can be followed through the steps.
  goToStep(step) {
    this.go({ step: clamp(step, 0, this.history.end) || null, node: this.route.node });
  }

  move(direction) {
    const { step, pass, from, to } = this.view;
    if (step) this.goToStep(step.number + direction);
    else this.goToStep(direction > 0 ? from + 1 : pass || to < this.history.end ? from : 0);
  }

  moveKind(direction) {
    const now = this.view.step?.number ?? this.view.from + 0.5;
    const firsts = [...this.history.kinds.values()].map(([first]) => first.number);
    const next =
      direction > 0 ? firsts.find((n) => n > now) : (firsts.findLast((n) => n < now) ?? 0);
    if (next != null) this.goToStep(next);
  }

  movePass(direction) {
    const { passes } = this.history;
    const pass = clamp(passes.indexOf(this.view.pass) + 1 + direction, 0, passes.length);
    this.go({ pass: pass || null, node: this.route.node });
  }

  select(node, time) {
    this.route = { ...this.route, node };
    this.host.onRoute?.(this.route);
    this.keepingFocus(() => this.showSelection(time));
  }

  // Selects a node, and goes to a picture that has it.
  reveal(node) {
    const { history, view, panes } = this;
    const { block, versions } = history.byId.get(node);
    const livesIn = (...times) => times.some((time) => history.at(node, time));
    if (livesIn(view.from, view.to)) {
      const stays = panes.boxesOf([node]).length > 0;
      this.amend({ node, tab: null, block: stays ? this.route.block : block }).then(() =>
        panes.aim([node]),
      );
    } else {
      this.go(livesIn(0, history.end) ? { block, node } : { step: versions[0].born, node });
    }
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

  async refresh(hasNewFindings = false) {
    const { history, route } = this;
    const view = (this.view = resolve(route, history));
    this.tab = history.panels.some(({ id }) => id === route.tab) ? route.tab : null;
    this.keepingFocus(() => {
      fill(this.headline, headline(this));
      fill(this.tabs, tabs(this));
      if (hasNewFindings || !this.panels.firstChild)
        fill(
          this.panels,
          history.panels.map((item) => panel(this, item)),
        );
      for (const item of this.panels.children) item.hidden = item.dataset.panel !== this.tab;
      this.graphs.hidden = this.tab != null;
      this.panels.hidden = this.tab == null;
      fill(this.caption, caption(this));
      fill(this.legend, legend(this));
      this.showSelection();
      this.pipeline.show(view);
    });
    this.stepper.slider.value = view.step?.number ?? view.from;

    const waiting = setTimeout(
      () => view === this.view && this.keepingFocus(() => this.panes.say("Laying out…")),
      PATIENCE_MS,
    );
    const scene = await this.host.fetch(view.scenes);
    clearTimeout(waiting);
    if (view !== this.view) return;
    this.keepingFocus(() => this.showScene(scene, view, hasNewFindings));
    const near = history.steps.slice(Math.max(0, view.from - 2), view.from + STEPS_AHEAD);
    this.host.prepare?.(near.map((step) => `step/${step.number}`));
  }

  showScene(scene, view, keepsCamera) {
    const { history, route, panes } = this;
    if (scene.error) return panes.say(scene.error);
    const isSame = scene === panes.scene;
    fill(this.crumbs, breadcrumbs(this, scene));
    panes.show(scene, view, route.heat && this.findings.heat);
    panes.highlight(route.node);
    this.element.dataset.shown = formatRoute(route);
    if (keepsCamera && isSame) return;
    const changed = scene.boxes.flatMap((box) =>
      box.isBlock || box.isOutside ? [] : box.faces.map(({ id }) => id),
    );
    const hasBlocks = scene.boxes.some((box) => box.isBlock && !box.isOutside);
    const wanted = [
      view.nodes,
      [route.node],
      view.pass && !hasBlocks ? changed.filter((id) => history.mark(id, view.from, view.to)) : [],
    ];
    panes.aim(wanted.find((ids) => panes.boxesOf(ids).length) ?? []);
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

  key(event) {
    const isTyping = event.target.matches("select, textarea, pre, input:not([type=range])");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const { panes, history } = this;
    const up = () =>
      history.blocks[panes.scene?.block]?.parent ?? history.byId.get(this.view.nodes[0])?.block;
    const pans = {
      ArrowLeft: [-PAN, 0],
      ArrowRight: [PAN, 0],
      ArrowUp: [0, -PAN],
      ArrowDown: [0, PAN],
    };
    const actions = {
      ArrowRight: () => this.move(1),
      ArrowLeft: () => this.move(-1),
      ArrowDown: () => this.movePass(1),
      ArrowUp: () => this.movePass(-1),
      Home: () => this.goToStep(0),
      End: () => this.goToStep(history.end),
      n: () => this.moveKind(1),
      p: () => this.moveKind(-1),
      f: () => this.toggleFullScreen(),
      u: () => panes.scene?.block !== 0 && this.amend({ block: up() }),
      "+": () => panes.zoom(1.25),
      "=": () => panes.zoom(1.25),
      "-": () => panes.zoom(0.8),
      0: () => panes.fit(),
      "/": () => this.search.input.focus(),
      Escape: () => this.select(null),
    };
    const pan = event.shiftKey && pans[event.key];
    const action = pan
      ? () => panes.pan(...pan)
      : actions[event.key.length > 1 ? event.key : event.key.toLowerCase()];
    if (!action || (this.tab && event.key !== "/")) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  }

  destroy() {
    this.view = null;
    this.panes.observer.disconnect();
    this.element.remove();
  }
}
