// Finds a node by name or op, and shows its types, its origin, its life and its generated code.

import { button, fill, html, link, number } from "./dom.js";
import { reveal } from "./navigation.js";

const MOST_RESULTS = 40;

export class Search {
  constructor(app) {
    this.app = app;
    this.input = html("input", {
      type: "search",
      placeholder: "Find a node or op  /",
      "aria-label": "Find a node by name or op",
      oninput: () => this.list(),
      onfocus: () => this.list(),
    });
    // Safari does not focus a clicked button, so the list would close before the click.
    this.results = html("div.gvo-results", { onmousedown: (event) => event.preventDefault() });
    this.element = html(
      "div.gvo-search",
      { onkeydown: (e) => this.key(e) },
      this.input,
      this.results,
    );
  }

  list() {
    const query = this.input.value.trim().toLowerCase();
    if (!query) return fill(this.results);
    const words = query.split(/\s+/);
    const found = [];
    for (const { id, versions } of this.app.history.nodes) {
      const matches = ({ name, op }) =>
        words.every((w) => `${name} ${op}`.toLowerCase().includes(w));
      const version = versions.find(matches);
      if (!version) continue;
      const rank = [version.op, version.name].findIndex((text) => text.toLowerCase() === query);
      found.push({ id, version, rank: id < 0 ? -2 : rank });
    }
    found.sort((a, b) => b.rank - a.rank);
    const rest = found.length - MOST_RESULTS;
    fill(
      this.results,
      found.slice(0, MOST_RESULTS).map((item) => this.result(item)),
      rest > 0 && html("p", `and ${number(rest)} more: type more of the name`),
      !found.length && html("p", "No node has that name or op."),
    );
  }

  result({ id, version }) {
    const onclick = () => {
      this.app.element.focus({ preventScroll: true });
      reveal(this.app, id);
    };
    return html("button", { onclick }, html("b", version.op), " ", version.name);
  }

  key(event) {
    const stops = [this.input, ...this.results.querySelectorAll("button")];
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (move) stops[stops.indexOf(event.target) + move]?.focus();
    else if (event.key === "Enter" && event.target === this.input) stops[1]?.click();
    else if (event.key === "Escape") this.app.element.focus({ preventScroll: true });
    else return;
    event.preventDefault();
    event.stopPropagation();
  }
}

const MOST_LINKS = 24;
const LANGUAGES = { cpu: "LLVM IR", cuda: "CUDA C" };

export class Inspector {
  constructor(app) {
    this.app = app;
    this.device = "cpu";
    this.element = html("aside.gvo-inspector", { "aria-label": "Selected node", hidden: true });
  }

  show(id, time) {
    this.element.hidden = id == null;
    if (id == null) return;
    const { history, findings } = this.app;
    const version = history.nearest(id, time);
    const seen = Math.min(Math.max(time, version.born), version.died - 1);
    const inputs = history.inputs(id, seen);
    const sources = (isControl) =>
      inputs.filter((edge) => edge.position < 0 === isControl).map((edge) => edge.source);
    const predecessors = history.predecessors.get(id)?.map((node) => node.id) ?? [];
    const types = version.types?.map((type) => html("div", type));
    const kernel = findings.kernels?.[id];
    const close = button("×", "Close (Esc)", () => this.app.select(null));
    const widen = button("↔", "Make this wider or narrower", () =>
      this.element.classList.toggle("wide"),
    );
    fill(
      this.element,
      html("header", html("h3", version.op), widen, close),
      html("p.gvo-name", version.name),
      html(
        "dl",
        fact("type", types),
        Object.entries(version.attributes ?? {}).map(([key, text]) => fact(key, [text])),
        fact("reads", this.links(sources(false), seen)),
        fact("waits for", this.links(sources(true), seen)),
        fact("read by", this.links(history.readers(id, seen), seen)),
        fact("replaces", this.links(predecessors, seen)),
        fact("part of", version.backward && ["the backward pass"]),
        fact("time", kernel && [kernel]),
        fact("error", findings.errors?.[id] && [findings.errors[id]]),
      ),
      version.body && section("Ops inside", html("pre.wrapped", version.body.join("\n"))),
      version.op.startsWith("Fused") && this.code(id, version),
      id >= 0 && history.end > 0 && section("Life", this.life(id)),
      version.origins && section("Origin", this.origins(version)),
    );
  }

  links(ids, time) {
    const { app } = this;
    const nameOf = (id) => app.history.nearest(id, time).name;
    const one = (id) => html("div", [link(nameOf(id), () => reveal(app, id))]);
    const rest = ids.length - MOST_LINKS;
    return [
      ...ids.slice(0, MOST_LINKS).map(one),
      ...(rest > 0 ? [`and ${number(rest)} more`] : []),
    ];
  }

  life(id) {
    const { app } = this;
    const item = ({ time, text, id: node, isLast }) => {
      const isStep = time > 0 && !isLast;
      const step = app.history.steps[time - 1];
      const end = time ? "End" : "Start";
      const when = isStep ? `Step ${time}, ${app.history.passes[step.pass].name}` : end;
      const block = app.history.byId.get(node).block;
      const route = isStep ? { step: time, node: id } : { block, node };
      const label = link(when, () => app.go(route));
      return html("li", label, html("div", text));
    };
    return html("ol.gvo-life", app.history.life(id).map(item));
  }

  origins({ origins, moreOrigins }) {
    const lines = new Map();
    for (const [name, op, place, code] of origins.map((index) => this.app.history.origins[index])) {
      if (!lines.has(place)) lines.set(place, { code, nodes: [] });
      lines.get(place).nodes.push(`${name} (${op})`);
    }
    const entry = ([place, { code, nodes }]) => [
      html("p", place && html("b", `${place} `), nodes.join(", ")),
      code && html("pre.wrapped", code),
    ];
    return [[...lines].map(entry), moreOrigins && html("p", `and ${number(moreOrigins)} more`)];
  }

  code(id, version) {
    const { app } = this;
    if (version.died <= app.history.end) return null; // only the final graph is compiled
    const listing = html("pre.gvo-code", { tabindex: 0 });
    const load = async (device) => {
      this.device = device;
      for (const tab of tabs) tab.setAttribute("aria-pressed", tab.dataset.device === device);
      listing.textContent = "Generating…";
      const code = await app.host.fetch([`code/${device}`]);
      if (this.device !== device) return;
      const source = code.nodes?.[id]?.map((index) => code.sources[index]).join("\n");
      listing.textContent =
        code.error ?? source ?? "A library call does this work, so no code is generated.";
    };
    const tabs = Object.entries(LANGUAGES).map(([device, language]) =>
      html("button", { "data-device": device, onclick: () => load(device) }, language),
    );
    load(this.device);
    return section("Generated code", [html("div.gvo-switch", tabs), listing]);
  }
}

function fact(term, values) {
  return values?.length > 0 && [html("dt", term), html("dd", values)];
}

function section(title, content) {
  return [html("h4", title), content];
}
