// What the mouse, the wheel and the keyboard's focus do on a pane's canvas.

import { clamp } from "./dom.js";

const LEAST_DRAG = 4;
const CLEARANCE = 20;

// `activate` gets the element that was clicked, or on which Enter was pressed.
export function listenToCanvas(canvas, panes, activate) {
  let drag = null;
  const listeners = {
    pointerdown(event) {
      drag = event.button ? null : { x: event.clientX, y: event.clientY, isMoving: false };
    },
    pointermove(event) {
      if (!drag || !event.buttons) return;
      const [dx, dy] = [drag.x - event.clientX, drag.y - event.clientY];
      if (!drag.isMoving && Math.hypot(dx, dy) < LEAST_DRAG) return;
      canvas.setPointerCapture(event.pointerId);
      drag = { x: event.clientX, y: event.clientY, isMoving: true };
      panes.pan(dx, dy);
    },
    click(event) {
      if (!drag?.isMoving && panes.scene) activate(event.target);
      drag = null;
    },
    keydown(event) {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      event.stopPropagation();
      activate(event.target);
    },
    wheel(event) {
      const zooms = event.ctrlKey || event.metaKey;
      if (!zooms && !panes.app.hasFocus()) return; // the notebook is being scrolled past us
      event.preventDefault();
      if (!zooms) return panes.pan(event.deltaX, event.deltaY);
      const { left, top, width, height } = canvas.getBoundingClientRect();
      const offset = [event.clientX - left - width / 2, event.clientY - top - height / 2];
      panes.zoom(Math.exp(-clamp(event.deltaY, -40, 40) / 200), offset);
    },
    focusin({ target }) {
      if (!target.matches(":focus-visible")) return;
      const [box, pane] = [target, canvas].map((item) => item.getBoundingClientRect());
      const past = (low, high) =>
        Math.min(0, box[low] - pane[low] - CLEARANCE) ||
        Math.max(0, box[high] - pane[high] + CLEARANCE);
      panes.pan(past("left", "right"), past("top", "bottom"));
    },
  };
  for (const [type, listener] of Object.entries(listeners))
    canvas.addEventListener(type, listener, { passive: false });
}
