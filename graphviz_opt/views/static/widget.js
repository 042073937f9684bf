// Hosts the explorer in a notebook, where Python lays out scenes as they are asked for.

import { App } from "./app.js";
import { html } from "./dom.js";
import { parseRoute } from "./navigation.js";
import { download } from "./saving.js";

function kernelHost(widget, { edition, scenes }) {
  const promised = new Map(Object.entries(scenes));
  const waiting = new Map();
  const prepare = (keys) => {
    const wanted = keys.filter((key) => !promised.has(key));
    for (const key of wanted)
      promised.set(key, new Promise((resolve) => waiting.set(key, resolve)));
    if (wanted.length) widget.send({ action: "fetch", edition, keys: wanted });
  };
  return {
    canLayOut: true,
    fetch: async ([key]) => (prepare([key]), promised.get(key)),
    // Asking in batches spares Python a start of Graphviz for every step.
    prepare: (keys) =>
      keys.slice(0, keys.length / 2 + 1).some((key) => !promised.has(key)) && prepare(keys),
    request: (message) => widget.send({ edition, ...message }),
    receive(message) {
      if (message.edition !== edition) return;
      for (const [key, resource] of Object.entries(JSON.parse(message.resources))) {
        waiting.get(key)?.(resource);
        waiting.delete(key);
      }
    },
  };
}

function render({ model: widget, el }) {
  let app;
  const open = () => {
    const content = JSON.parse(widget.get("content"));
    const hadFocus = app?.hasFocus();
    app?.destroy();
    app = new App(content.model, widget.get("findings"), kernelHost(widget, content));
    el.append(app.element);
    app.go(parseRoute(content.route));
    if (!content.model.hasAllFigures) app.fetchFigures();
    if (hadFocus) app.element.focus({ preventScroll: true });
  };
  const listeners = {
    "change:content": open,
    "change:findings": () => app.setFindings(widget.get("findings")),
    "msg:custom": (message, buffers) => {
      if (message.file) download(new Blob(buffers), message.file);
      else app.host.receive(message);
    },
  };
  for (const [event, listener] of Object.entries(listeners)) widget.on(event, listener);
  // The still picture is for readers who have no kernel.
  el.append(html("style", `.${widget.get("still")} { display: none; }`));
  open();
  return () => {
    for (const [event, listener] of Object.entries(listeners)) widget.off(event, listener);
    app.destroy();
  };
}

export default { render };
