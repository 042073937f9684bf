// The keys that work wherever the focus is, but in a text field or a menu.

const PAN = 80;
const PANS = {
  ArrowLeft: [-PAN, 0],
  ArrowRight: [PAN, 0],
  ArrowUp: [0, -PAN],
  ArrowDown: [0, PAN],
};
const ACTIONS = {
  ArrowRight: (app) => app.move(1),
  ArrowLeft: (app) => app.move(-1),
  ArrowDown: (app) => app.movePass(1),
  ArrowUp: (app) => app.movePass(-1),
  Home: (app) => app.goToStep(0),
  End: (app) => app.goToStep(app.history.end),
  n: (app) => app.moveKind(1),
  p: (app) => app.moveKind(-1),
  u: (app) => app.leaveBlock(),
  f: (app) => app.toggleFullScreen(),
  d: (app) => app.panes.toggleDetails(),
  "+": (app) => app.panes.zoom(1.25),
  "=": (app) => app.panes.zoom(1.25),
  "-": (app) => app.panes.zoom(0.8),
  0: (app) => app.panes.fit(),
  "/": (app) => app.search.input.focus(),
  Escape: (app) => app.select(null),
};

export function handleKey(app, event) {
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
