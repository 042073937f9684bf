// The parts around the pictures: headline, tabs and their panels, caption, stepper, legend and path.

import { button, counted, html, link, number, withShortNames } from "./dom.js";
import { goToStep, moveKind, moveStep, parseRoute } from "./navigation.js";

export function headline(app) {
  const { history, findings, host } = app;
  const figure = (label, ...value) => html("div.gvo-figure", html("span", label), html("b", value));
  const change = ({ label, before, after }) =>
    figure(label, html("span.was", `${before} → `), after);
  const timeIt = () => app.openTab("timing");
  const offer =
    host.request &&
    history.panels.some((item) => item.id === "timing" && item.can_run) &&
    link("time it", timeIt);
  const caveat = findings.caveat && html("small", ` (${findings.caveat})`);
  const speedup = findings.speedup ?? offer;
  const title = html("h2", { title: history.title }, history.title);
  return [
    html("div.gvo-title", title, html("span", { title: history.subtitle }, history.subtitle)),
    history.figures.map(change),
    speedup && figure("measured speed-up", speedup, caveat),
  ];
}

export function stepper(app) {
  const slider = html("input", {
    type: "range",
    min: 0,
    max: app.history.end,
    "aria-label": "Step",
  });
  slider.addEventListener("input", () => goToStep(app, +slider.value));
  const element = html(
    "div.gvo-stepper",
    { hidden: !app.history.end },
    button("‹", "Previous step (←)", () => moveStep(app, -1)),
    button("›", "Next step (→)", () => moveStep(app, 1)),
    button("»", "Next kind of change (N)", () => moveKind(app, 1)),
    slider,
  );
  return { element, slider };
}

export function legend(app) {
  const { history, findings, route } = app;
  const entry = (kind, sign, text) => html(`span.${kind}`, html("i", sign), text);
  // Only the final graph was timed, so switching the heat on goes to a picture of it.
  const onchange = () => {
    const { heat } = app.route;
    if (heat || app.view.to === history.end) app.amend({ heat: heat ? null : 1 });
    else app.go({ heat: 1 });
  };
  const heat = html("input", {
    type: "checkbox",
    checked: Boolean(route.heat),
    "data-key": "heat",
    onchange,
  });
  return [
    Object.entries(history.marks).map(([key, { sign, text }]) => entry(`mark-${key}`, sign, text)),
    entry("control", "", "control edge"),
    history.hasBackward && entry("backward", "∇", "backward"),
    findings.heat && html("label", heat, `${findings.heatOf ?? "time"} as heat`),
  ];
}

export function breadcrumbs(app, scene) {
  const { history, route, view } = app;
  if (history.blocks.length === 1) return null;
  const block = scene.error ? view.block : scene.block;
  const isNearby = block == null;
  if (isNearby && !view.nodes.length) {
    return [html("b", history.title), link("(close the blocks)", () => app.amend({ all: null }))];
  }
  const path = history.path(view.block);
  const crumb = (index) => {
    const { name } = history.blocks[index];
    return index === block ? html("b", name) : link(name, () => app.amend({ block: index }));
  };
  const crumbs = path.map(crumb);
  if (isNearby) crumbs.push(html("b", `around the ${view.step ? "change" : "node"}`));
  const isPrepared = app.host.canLayOut || view.to - view.from === history.end;
  const canOpenAll = history.canOpenAll && !view.nodes.length && isPrepared;
  const canReturn = !isNearby && route.block != null && view.nodes.length > 0;
  if (crumbs.length === 1 && !canOpenAll && !canReturn && !view.open.length) return null;
  return [
    crumbs.map((item, index) => [index > 0 && html("span", "›"), item]),
    canOpenAll && link("(open every block)", () => app.amend({ block: null, all: 1 })),
    !isNearby && view.open.length > 0 && link("(collapse all)", () => app.amend({ open: null })),
    canReturn && link("(back to the change)", () => app.amend({ block: null })),
  ];
}

export function tabs(app) {
  const { history, findings, host } = app;
  const offered = history.panels.filter(({ id }) => host.request || findings.panels?.[id]);
  return [{ id: null, title: "Graphs" }, ...offered].map(({ id, title }) => {
    const state = { role: "tab", "aria-selected": String(id === app.tab), "data-key": `tab ${id}` };
    const warning = id === "numerics" && findings.isWrong && html("span.gvo-bad", " ✗");
    return html("button", { ...state, onclick: () => app.openTab(id) }, title, warning);
  });
}

// Python measures and draws a panel, and escapes what it puts in it.
export function panel(app, { id, title, question, can_run: canRun }) {
  const content = app.findings.panels?.[id];
  const body = html("div.gvo-findings");
  body.innerHTML = content ?? "";
  for (const target of body.querySelectorAll("[data-route]")) {
    const route = parseRoute(target.dataset.route);
    const block = app.history.byId.get(route.node)?.block;
    target.addEventListener("click", () => app.go({ block, ...route }));
  }
  const isWaiting = app.findings.pending?.includes(id);
  const label = isWaiting ? "Measuring…" : content ? "Measure again" : "Measure";
  const attributes = { disabled: isWaiting, onclick: () => app.measure(id) };
  const run = canRun && app.host.request && html("button.gvo-action", attributes, label);
  const header = html("header", html("h3", question), run);
  return html(
    "section.gvo-panel",
    { "data-panel": id, "aria-label": title, hidden: id !== app.tab },
    header,
    body,
  );
}

export function caption(app) {
  const { history, view } = app;
  const { step, refusal } = view;
  const parts = describe(app);
  const doc = history.rules?.[(step ?? refusal)?.rule]
    ?.split("\n\n")[0]
    .replace(/\s*->\s*/g, " → ");
  const reason = withShortNames(parts.reason);
  return [
    html("div.gvo-kicker", parts.kicker),
    html(
      reason.length > 170 ? "p.gvo-reason.long" : "p.gvo-reason",
      { title: parts.reason },
      reason,
    ),
    html("p.gvo-aside", parts.aside, doc && html("span", doc)),
  ];
}

function describe(app) {
  const { step, refusal, pass } = app.view;
  if (step) return ofStep(app, step);
  if (refusal) return ofRefusal(app, refusal);
  return pass ? ofPass(app, pass) : ofSpan(app);
}

function tag(text, kind = "plain") {
  return html(`span.gvo-tag.${kind}`, text);
}

function ofStep({ history, view, findings }, step) {
  const group = history.kinds.get(`${step.pass}/${step.rule}`);
  const repeat = `${number(group.indexOf(step) + 1)} of ${number(group.length)} times`;
  return {
    kicker: [
      tag(`Step ${number(step.number)} of ${number(history.end)}`),
      html("span", `${view.pass.name} › ${step.rule}`),
      group.length > 1 && html("span.gvo-times", repeat),
      step.number === findings.badStep && tag("✗ This step changes the results", "bad"),
    ],
    reason: step.reason,
  };
}

function ofRefusal({ history, view, host }, refusal) {
  const { missing } = refusal;
  const meaning = missing.map((name) => history.permissions[name]).join(", and ");
  const allow = () => host.request({ action: "allow", refusal: refusal.number });
  const offer = host.request
    ? html("button.gvo-action", { onclick: allow }, `Allow ${missing.join(" and ")}`)
    : html("code", `allow=${JSON.stringify(missing)}`);
  return {
    kicker: [tag("! Refused", "refused"), html("span", `${view.pass.name} › ${refusal.rule}`)],
    reason: refusal.reason,
    aside: missing.length > 0 && [offer, html("span", `Then ${meaning}. `)],
  };
}

function ofPass(app, pass) {
  const index = app.history.passes.indexOf(pass);
  const refusals = app.history.refusals.filter((refusal) => refusal.pass === index);
  const steps = pass.stop - pass.start;
  return {
    kicker: [tag(`Pass ${index + 1} of ${app.history.passes.length}`), html("span", pass.name)],
    reason: pass.warning ?? pass.summary,
    aside: [
      steps
        ? link(counted(steps, "step"), () => app.go({ step: pass.start + 1 }))
        : html("span", "It changed nothing here. "),
      refusals.length > 0 &&
        link(counted(refusals.length, "refusal"), () => app.go({ refusal: refusals[0].number })),
    ],
  };
}

function ofSpan(app) {
  const { history, view, findings } = app;
  const steps = history.steps.slice(view.from, view.to);
  const passes = new Set(steps.map((step) => step.pass)).size;
  const isWhole = steps.length === history.end;
  const done = steps.length
    ? `${counted(steps.length, "step")} in ${counted(passes, "pass", "passes")} turned the graph on the left into the one on the right.`
    : isWhole
      ? "No rule changed this graph."
      : "The graph at one point of the pipeline.";
  const bad = findings.badStep;
  const heat =
    app.route.heat && findings.errors && "The heat is each layer's share of the outputs' error.";
  return {
    kicker: [
      tag(isWhole ? "Overview" : `Steps ${view.from} to ${view.to}`),
      bad && link(`✗ Step ${bad} changes the results`, () => app.go({ step: bad })),
      findings.errors && link("Where do they part?", () => app.openTab("layers")),
    ],
    reason: (isWhole && (heat || history.summary)) || done,
    aside: html(
      "span",
      history.end > 0 && "Press → to go through the steps. ",
      history.blocks.length > 1
        ? `Click a block to go into it, ${app.host.canLayOut ? "its + to expand it, " : ""}or a node to inspect it.`
        : "Click a node to inspect it.",
    ),
  };
}
