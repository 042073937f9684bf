// A route says what is shown, such as {step: 12} or {pass: 3, block: 5}. It is also the URL fragment.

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
