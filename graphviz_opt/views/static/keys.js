// The keys that work wherever the focus is, but in a text field or a menu.

import { goToStep, leaveBlock, moveKind, movePass, moveStep } from "./navigation.js";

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
