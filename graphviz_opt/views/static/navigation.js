// Routes, and the moves that keys, buttons and clicks make from one to another.
// A route says what is shown, such as {step: 12} or {pass: 3, block: 5}. It is also the URL fragment.

import { boxesOf } from "./camera.js";
import { clamp } from "./dom.js";

const NUMBERS = ["step", "pass", "refusal", "from", "to", "block", "node", "heat", "all"];

export function parseRoute(fragment) {
  const fields = new URLSearchParams(fragment.replace(/^#/, ""));
  const route = fields.has("tab") ? { tab: fields.get("tab") } : {};
  for (const key of NUMBERS) {
    if (/^-?\d+$/.test(fields.get(key))) route[key] = Number(fields.get(key));
  }
  return route;
}

export function formatRoute(route) {
  return new URLSearchParams(Object.entries(route).filter(([, value]) => value != null)).toString();
}

// The two times that a route compares, and the scenes that can show them, best first.
export function resolve(route, history) {
  const step = history.steps[route.step - 1];
  const refusal = history.refusals[route.refusal - 1];
  const pass = history.passes[step?.pass ?? refusal?.pass ?? route.pass - 1];
  let times = [route.from ?? 0, route.to ?? history.end].map((t) => clamp(t, 0, history.end));
  if (pass) times = [refusal ? pass.stop : pass.start, pass.stop];
  if (step) times = [step.number - 1, step.number];
  const [from, to] = times.sort((a, b) => a - b);

  const nodes = (step ?? refusal)?.nodes ?? [];
  const chosen = history.blocks[route.block] ? route.block : null;
  const block = chosen ?? history.byId.get(nodes[0])?.block ?? 0;
  const scenes = [`block/${block}/${from}/${to}`, `block/${block}`];
  const open = route.open ?? []; // only in a notebook, where Python lays out any set of blocks
  if (open.length) scenes.unshift(`${scenes[0]}/${open}`);
  if (chosen == null && step) scenes.unshift(`step/${step.number}`);
  if (chosen == null && refusal) scenes.unshift(`refusal/${refusal.number}`);
  if (route.all && chosen == null && history.canOpenAll) scenes.unshift(`all/${from}/${to}`);
  return { step, refusal, pass, from, to, nodes, block, open, scenes };
}

// The selected node stays selected, so that it can be followed through the steps.
export function goToStep(app, step) {
  app.go({ step: clamp(step, 0, app.history.end) || null, node: app.route.node });
}

export function moveStep(app, direction) {
  const { step, pass, from, to } = app.view;
  if (step) goToStep(app, step.number + direction);
  else if (direction > 0) goToStep(app, from + 1);
  else goToStep(app, pass || to < app.history.end ? from : 0);
}

export function moveKind(app, direction) {
  const now = app.view.step?.number ?? app.view.from + 0.5;
  const firsts = [...app.history.kinds.values()].map(([first]) => first.number);
  const next = direction > 0 ? firsts.find((n) => n > now) : (firsts.findLast((n) => n < now) ?? 0);
  if (next != null) goToStep(app, next);
}

function movePass(app, direction) {
  const { passes } = app.history;
  const pass = clamp(passes.indexOf(app.view.pass) + 1 + direction, 0, passes.length);
  const block = app.view.nodes.length ? null : app.route.block; // to watch it through the passes
  app.go({ pass: pass || null, block, node: app.route.node });
}

// From the surroundings of a change to its block, and from a block to the one around it.
function leaveBlock(app) {
  const { block, nodes } = app.view;
  const isNearby = app.panes.scene?.block == null && nodes.length > 0;
  const outer = isNearby ? block : app.history.blocks[block].parent;
  if (outer != null) app.amend({ block: outer });
}

// Expands a block where it is, or collapses it. Those inside it are remembered for the next time.
export async function toggleBlock(app, block) {
  const { open } = app.view;
  const others = open.filter((other) => other !== block);
  const next = open.includes(block) ? others : [...open, block].sort((a, b) => a - b);
  await app.amend({ open: next.length ? next : null }, { block });
  // A slow layout clears the panes meanwhile, and takes the focus from the button.
  if (app.element.matches(":focus"))
    app.element.querySelector(`[data-fold="${block}"]`)?.focus({ preventScroll: true });
}

// Selects a node, and goes to a picture that has it.
export function reveal(app, node) {
  const { history, view, panes, route } = app;
  const { block, versions } = history.byId.get(node);
  const livesIn = (...times) => times.some((time) => history.at(node, time));
  if (livesIn(view.from, view.to)) {
    const isDrawn = panes.scene && boxesOf(panes.scene, [node]).length > 0;
    app.amend({ node, tab: null, block: isDrawn ? route.block : block }, { node });
  } else {
    app.go(livesIn(0, history.end) ? { block, node } : { step: versions[0].born, node });
  }
}

const TAB_STOPS = ':is(button, select, input, summary, [tabindex="0"]):not(:disabled)';
const PAN = 80;
const PANS = {
  ArrowLeft: [-PAN, 0],
  ArrowRight: [PAN, 0],
  ArrowUp: [0, -PAN],
  ArrowDown: [0, PAN],
};
const ACTIONS = {
  ArrowRight: (app) => moveStep(app, 1),
  ArrowLeft: (app) => moveStep(app, -1),
  ArrowDown: (app) => movePass(app, 1),
  ArrowUp: (app) => movePass(app, -1),
  Home: (app) => goToStep(app, 0),
  End: (app) => goToStep(app, app.history.end),
  n: (app) => moveKind(app, 1),
  p: (app) => moveKind(app, -1),
  u: (app) => leaveBlock(app),
  f: (app) => app.toggleFullScreen(),
  d: (app) => app.panes.toggleDetails(),
  "+": (app) => app.panes.zoom(1.25),
  "=": (app) => app.panes.zoom(1.25),
  "-": (app) => app.panes.zoom(0.8),
  0: (app) => app.panes.fit(),
  "/": (app) => app.search.input.focus(),
  Escape: (app) => app.select(null),
};

// The browser would scroll the whole notebook to where a node lies outside its pane.
function tabWithoutScrolling(app, event) {
  const stops = [...app.element.querySelectorAll(TAB_STOPS)].filter((e) => e.checkVisibility());
  const index = stops.indexOf(event.target);
  const next = index >= 0 && stops[index + (event.shiftKey ? -1 : 1)];
  if (!next || !next.closest(".gvo-canvas")) return;
  event.preventDefault();
  next.focus({ preventScroll: true });
}

export function handleKey(app, event) {
  if (event.key === "Tab") return tabWithoutScrolling(app, event);
  const isTyping = event.target.matches("select, textarea, pre, input:not([type=range])");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const pan = event.shiftKey && PANS[event.key];
  const action = pan
    ? () => app.panes.pan(...pan)
    : ACTIONS[event.key.length > 1 ? event.key : event.key.toLowerCase()];
  if (!action || (app.tab && event.key !== "/")) return;
  event.preventDefault();
  event.stopPropagation();
  action(app);
}
