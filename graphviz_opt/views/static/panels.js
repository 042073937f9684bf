// The tabs beside the graphs. Python measures and draws them, and escapes what it puts in them.

import { html } from "./dom.js";
import { parseRoute } from "./route.js";

export function tabs(app) {
  const { history, findings, host } = app;
  const offered = history.panels.filter(({ id }) => host.request || findings.panels?.[id]);
  return [{ id: null, title: "Graphs" }, ...offered].map(({ id, title }) => {
    const state = { role: "tab", "aria-selected": String(id === app.tab), "data-key": `tab ${id}` };
    const warning = id === "numerics" && findings.isWrong && html("span.gvo-bad", {}, " ✗");
    return html(
      "button",
      { type: "button", ...state, onclick: () => app.openTab(id) },
      title,
      warning,
    );
  });
}

export function panel(app, { id, title, question, can_run: canRun }) {
  const content = app.findings.panels?.[id];
  const body = html("div.gvo-findings");
  body.innerHTML = content ?? "";
  for (const target of body.querySelectorAll("[data-route]")) {
    target.addEventListener("click", () => app.go(parseRoute(target.dataset.route)));
  }
  const isWaiting = app.findings.pending?.includes(id);
  const label = isWaiting ? "Measuring…" : content ? "Measure again" : "Measure";
  const attributes = { type: "button", disabled: isWaiting, onclick: () => app.measure(id) };
  const run = canRun && app.host.request && html("button.gvo-action", attributes, label);
  const header = html("header", {}, html("h3", {}, question), run);
  return html(
    "section.gvo-panel",
    { "data-panel": id, "aria-label": title, hidden: id !== app.tab },
    header,
    body,
  );
}
