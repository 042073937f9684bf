// Everything about one node: its types, its origin, its life, and the code made for it.

import { button, fill, html, link, number } from "./dom.js";
import { reveal } from "./navigation.js";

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
    const kernel = findings.kernels?.[id];
    const close = button("×", "Close (Esc)", () => this.app.select(null));
    const widen = button("↔", "Make this wider or narrower", () =>
      this.element.classList.toggle("wide"),
    );
    fill(
      this.element,
      html("header", {}, html("h3", {}, version.op), widen, close),
      html("p.gvo-name", {}, version.name),
      html(
        "dl",
        {},
        fact(
          "type",
          version.types?.map((type) => html("div", {}, type)),
        ),
        Object.entries(version.attributes ?? {}).map(([key, text]) => fact(key, [text])),
        fact("reads", this.links(sources(false), seen)),
        fact("waits for", this.links(sources(true), seen)),
        fact("read by", this.links(history.readers(id, seen), seen)),
        fact("replaces", this.links(predecessors, seen)),
        fact("part of", version.backward && ["the backward pass"]),
        fact("time", kernel && [kernel]),
      ),
      version.body && section("Ops inside", html("pre.wrapped", {}, version.body.join("\n"))),
      version.op.startsWith("Fused") && this.code(id, version),
      id >= 0 && history.end > 0 && section("Life", this.life(id)),
      version.origins && section("Origin", this.origins(version)),
    );
  }

  links(ids, time) {
    const { app } = this;
    const one = (id) =>
      html(
        "div",
        {},
        link(app.history.nearest(id, time).name, () => reveal(app, id)),
      );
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
      const when = isStep
        ? `Step ${time}, ${app.history.passes[step.pass].name}`
        : time
          ? "End"
          : "Start";
      const block = app.history.byId.get(node).block;
      const route = isStep ? { step: time, node: id } : { block, node };
      return html(
        "li",
        {},
        link(when, () => app.go(route)),
        html("div", {}, text),
      );
    };
    return html("ol.gvo-life", {}, app.history.life(id).map(item));
  }

  origins({ origins, moreOrigins }) {
    const lines = new Map();
    for (const [name, op, place, code] of origins.map((index) => this.app.history.origins[index])) {
      if (!lines.has(place)) lines.set(place, { code, nodes: [] });
      lines.get(place).nodes.push(`${name} (${op})`);
    }
    const entry = ([place, { code, nodes }]) => [
      html("p", {}, place && html("b", {}, `${place} `), nodes.join(", ")),
      code && html("pre.wrapped", {}, code),
    ];
    return [[...lines].map(entry), moreOrigins && html("p", {}, `and ${number(moreOrigins)} more`)];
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
      html(
        "button",
        { type: "button", "data-device": device, onclick: () => load(device) },
        language,
      ),
    );
    load(this.device);
    return section("Generated code", [html("div.gvo-switch", {}, tabs), listing]);
  }
}

function fact(term, values) {
  return values?.length > 0 && [html("dt", {}, term), html("dd", {}, values)];
}

function section(title, content) {
  return [html("h4", {}, title), content];
}
