// The list of passes. The current one is open, with its steps and refusals grouped by rule.

import { counted, html, number, svg, update, withShortNames } from "./dom.js";
import { formatRoute } from "./navigation.js";

const MOST_UNGROUPED = 6;
const MOST_LISTED = 12;
const LONGEST_NAME = 28;
const AROUND = 70;
const STRETCHES = 48;

export class Pipeline {
  constructor(app) {
    this.app = app;
    this.element = html("nav.gvo-pipeline", { "aria-label": "Passes" });
    const { history } = app;
    this.entries = history.passes.map((pass, index) => {
      const steps = history.steps.slice(pass.start, pass.stop);
      const refusals = history.refusals.filter((refusal) => refusal.pass === index);
      const where = history.blocks.length > 1 && steps.length > 0 && strip(history, steps);
      return { pass, route: { pass: index + 1 }, steps, refusals, where };
    });
  }

  show(view) {
    const { history, route, findings } = this.app;
    const { pass, step, refusal } = view;
    const [kind, item] = step ? ["step", step] : ["refusal", refusal];
    const target = item
      ? { [kind]: item.number }
      : pass && { pass: history.passes.indexOf(pass) + 1 };
    const wanted = `[data-route="${formatRoute(target ?? {})}"]:not(.group, .more)`;
    // Most steps only move the highlight to another row.
    if (!this.element.querySelector(wanted) || item?.rule !== this.listedFor?.rule)
      this.listedFor = item;
    update(this.element, [pass, this.listedFor, findings.badStep], () => [
      this.wholeItem(),
      this.entries.map((entry) => this.passItem(entry, view)),
    ]);
    const current = this.element.querySelector(wanted);
    this.element.querySelector("[aria-current]")?.removeAttribute("aria-current");
    if (pass || route.from == null) current.setAttribute("aria-current", true);
    const [row, list] = [current, this.element].map((e) => e.getBoundingClientRect());
    // scrollIntoView would scroll the notebook too.
    const [above, below] = [row.top - list.top - AROUND, row.bottom - list.bottom + AROUND];
    this.element.scrollTop += Math.min(0, above) || Math.max(0, below);
  }

  row(kind, route, ...children) {
    const action = { "data-route": formatRoute(route), onclick: () => this.app.go(route) };
    return html(`button.gvo-row.${kind}`, action, children);
  }

  wholeItem() {
    const { sides, end } = this.app.history;
    const name = html("span.name", sides ? "All changes" : "Whole pipeline");
    return this.row("whole", {}, name, html("span.gvo-count", number(end)));
  }

  passItem({ pass, route, steps, refusals, where }, view) {
    const isOpen = pass === view.pass || this.entries.length === 1;
    const isIdle = !steps.length && !refusals.length;
    const refused = { title: `${number(refusals.length)} refused` };
    const head = this.row(
      isIdle ? "pass.idle" : "pass",
      route,
      html("span.name", { title: pass.summary }, pass.name),
      steps.some((step) => this.isBad(step)) &&
        html("span.gvo-bad", { title: "Changes results" }, "✗"),
      refusals.length > 0 && html("span.gvo-count.refused", refused, `!${number(refusals.length)}`),
      html("span.gvo-count", { title: counted(steps.length, "step") }, number(steps.length)),
      where,
    );
    if (!isOpen || isIdle) return head;
    const items = [
      this.items("step", steps, view.step),
      this.items("refusal", refusals, view.refusal),
    ];
    return [head, html("div.gvo-steps", items)];
  }

  items(kind, items, current) {
    const single = (item) => this.item(kind, item);
    if (items.length <= MOST_UNGROUPED) return items.map(single);
    return [...Map.groupBy(items, (item) => item.rule)].map(([rule, group]) => {
      if (group.length === 1) return single(group[0]);
      const name = html("span.name", { title: rule }, rule);
      const times = `${kind === "step" ? "" : "refused "}${number(group.length)} times`;
      const route = { [kind]: group[0].number };
      const head = this.row(`${kind}.group`, route, name, html("span.gvo-times", times));
      if (!group.includes(current)) return head;
      const start = group.indexOf(current) - (group.indexOf(current) % MOST_LISTED);
      const more = (item, count) =>
        count > 0 && this.row("more", { [kind]: item.number }, `${number(count)} more…`);
      return [
        head,
        more(group[start - 1], start),
        group.slice(start, start + MOST_LISTED).map((item) => this.item(kind, item, true)),
        more(group[start + MOST_LISTED], group.length - start - MOST_LISTED),
      ];
    });
  }

  item(kind, item, isGrouped = false) {
    const { history } = this.app;
    const name = item.nodes.length ? history.nearest(item.nodes[0], 0).name : "";
    const ending = name.length > LONGEST_NAME ? `…${name.slice(1 - LONGEST_NAME)}` : name;
    const label = isGrouped ? ending : item.rule;
    return this.row(
      isGrouped ? `${kind}.grouped` : kind,
      { [kind]: item.number },
      html("span.index", kind === "step" ? String(item.number) : "!"),
      html("span.name", { title: item.reason }, label),
      kind === "step" && this.isBad(item) && html("span.gvo-bad", "✗"),
      !isGrouped && html("span.reason", withShortNames(item.reason)),
    );
  }

  isBad(step) {
    return step.number === this.app.findings.badStep;
  }
}

// Where in the graph a pass acted, from the inputs on the left to the outputs on the right.
function strip(history, steps) {
  const counts = history.whereActed(steps, STRETCHES);
  const most = Math.max(...counts);
  const tick = (count, x) =>
    count > 0 && svg("rect", { x, width: 0.8, height: 1, opacity: 0.4 + (0.6 * count) / most });
  return svg(
    "svg",
    { class: "gvo-strip", viewBox: `0 0 ${STRETCHES} 1`, preserveAspectRatio: "none" },
    svg("title", "Where this pass acted, from the inputs to the outputs"),
    counts.map(tick),
  );
}
