// The moves that keys, buttons and clicks make from the current view to another.

import { clamp } from "./dom.js";
import { boxesOf } from "./subject.js";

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

export function movePass(app, direction) {
  const { passes } = app.history;
  const pass = clamp(passes.indexOf(app.view.pass) + 1 + direction, 0, passes.length);
  const block = app.view.nodes.length ? null : app.route.block; // to watch it through the passes
  app.go({ pass: pass || null, block, node: app.route.node });
}

// From the surroundings of a change to its block, and from a block to the one around it.
export function leaveBlock(app) {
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
