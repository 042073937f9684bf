// The fixed parts around the pictures: headline, stepper, legend and breadcrumbs.

import { button, html, link } from "./dom.js";
import { goToStep, moveKind, moveStep } from "./navigation.js";

export function headline(app) {
  const { history, findings, host } = app;
  const figure = (label, ...value) =>
    html("div.gvo-figure", {}, html("span", {}, label), html("b", {}, value));
  const change = ({ label, before, after }) =>
    figure(label, html("span.was", {}, `${before} → `), after);
  const timeIt = () => app.openTab("timing");
  const offer =
    host.request &&
    history.panels.some((item) => item.id === "timing" && item.can_run) &&
    link("time it", timeIt);
  const speedup = findings.speedup ?? offer;
  const title = html("h2", { title: history.title }, history.title);
  return [
    html("div.gvo-title", {}, title, html("span", { title: history.subtitle }, history.subtitle)),
    history.figures.map(change),
    speedup &&
      figure(
        "measured speed-up",
        speedup,
        findings.caveat && html("small", {}, ` (${findings.caveat})`),
      ),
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
  const entry = (kind, sign, text) => html(`span.${kind}`, {}, html("i", {}, sign), text);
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
    findings.heat && html("label", {}, heat, "time as heat"),
  ];
}

export function breadcrumbs(app, scene) {
  const { history, route, view } = app;
  if (history.blocks.length === 1) return null;
  const block = scene.error ? view.block : scene.block;
  const isNearby = block == null;
  if (isNearby && !view.nodes.length) {
    return [
      html("b", {}, history.title),
      link("(close the blocks)", () => app.amend({ all: null })),
    ];
  }
  const path = history.path(view.block);
  const crumb = (index) => {
    const { name } = history.blocks[index];
    return index === block ? html("b", {}, name) : link(name, () => app.amend({ block: index }));
  };
  const crumbs = path.map(crumb);
  if (isNearby) crumbs.push(html("b", {}, `around the ${view.step ? "change" : "node"}`));
  const isPrepared = app.host.canLayOut || view.to - view.from === history.end;
  const canOpenAll = history.canOpenAll && !view.nodes.length && isPrepared;
  const canReturn = !isNearby && route.block != null && view.nodes.length > 0;
  if (crumbs.length === 1 && !canOpenAll && !canReturn && !view.open.length) return null;
  return [
    crumbs.map((item, index) => [index > 0 && html("span", {}, "›"), item]),
    canOpenAll && link("(open every block)", () => app.amend({ block: null, all: 1 })),
    !isNearby && view.open.length > 0 && link("(collapse all)", () => app.amend({ open: null })),
    canReturn && link("(back to the change)", () => app.amend({ block: null })),
  ];
}
