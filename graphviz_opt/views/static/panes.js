// Before and after, side by side, seen through one camera.

import { button, clamp, counted, fill, html, number, svg } from "./dom.js";
import { drawScene, faceAt } from "./drawing.js";

const MARGIN = 20;
const LEGIBLE = 0.75;
const JUST_LEGIBLE = 0.58; // worth it for seeing a whole graph at once
const SMALLEST_CROPPED = 0.66;
const HEADROOM = 36;
const LARGEST_AT_FIRST = 1.3;

function bounds(boxes) {
  const ends = (axis, sign) => boxes.map((box) => box.centre[axis] + (sign * box.size[axis]) / 2);
  const [left, top] = [0, 1].map((axis) => Math.min(...ends(axis, -1)));
  const [right, bottom] = [0, 1].map((axis) => Math.max(...ends(axis, 1)));
  return { left, top, width: right - left, height: bottom - top };
}

export class Panes {
  constructor(app) {
    this.app = app;
    this.camera = { x: 0, y: 0, scale: 1 }; // the point of the scene at the centre of a pane
    this.sides = ["before", "after"].map((name, index) => this.makeSide(name, index));
    this.message = html("p.gvo-message", { role: "status" });
    const tools = html(
      "div.gvo-zoom",
      {},
      button("+", "Zoom in (+)", () => this.zoom(1.25)),
      button("−", "Zoom out (−)", () => this.zoom(0.8)),
      button("Fit", "Fit the whole picture (0)", () => this.fit()),
    );
    this.element = html(
      "div.gvo-panes",
      {},
      this.sides.map((s) => s.element),
      tools,
      this.message,
    );
    this.observer = new ResizeObserver(() => (this.wasMoved ? this.render() : this.aim()));
    this.observer.observe(this.sides[1].element);
  }

  makeSide(name, index) {
    const { history } = this.app;
    const canvas = svg("svg", {
      class: "gvo-canvas",
      role: "group",
      "aria-label": `Graph ${name}`,
    });
    const point = html("select", { "aria-label": `Point shown ${name}` }, pointOptions(history));
    point.addEventListener("change", () => {
      const { from, to } = this.app.view;
      const times = index ? { from, to: +point.value } : { from: +point.value, to };
      this.app.go({ ...times, block: this.app.route.block });
    });
    const [label, census] = [html("b"), html("span.gvo-census")];
    const header = html("header", {}, label, history.end > 0 && point);
    this.listen(canvas, index);
    const element = html(`section.gvo-pane.${name}`, {}, header, canvas, census);
    return { name, canvas, point, label, census, element };
  }

  listen(canvas, index) {
    const activate = (target) => {
      const data = target.closest(".gvo-box")?.dataset;
      if (data?.block) this.app.amend({ block: +data.block });
      else this.app.select(data ? +data.node : null, this.times[index]);
    };
    let drag = null;
    canvas.addEventListener("pointerdown", (event) => {
      drag = event.button ? null : { x: event.clientX, y: event.clientY, isMoving: false };
    });
    canvas.addEventListener("pointermove", (event) => {
      if (!drag || !event.buttons) return;
      const [dx, dy] = [drag.x - event.clientX, drag.y - event.clientY];
      if (!drag.isMoving && Math.hypot(dx, dy) < 4) return;
      canvas.setPointerCapture(event.pointerId);
      drag = { x: event.clientX, y: event.clientY, isMoving: true };
      this.pan(dx, dy);
    });
    canvas.addEventListener("click", (event) => {
      if (!drag?.isMoving && this.scene) activate(event.target);
      drag = null;
    });
    canvas.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      event.stopPropagation();
      activate(event.target);
    });
    canvas.addEventListener("focusin", ({ target }) => {
      if (target.matches(":focus-visible")) this.bringIntoView(target, canvas);
    });
    canvas.addEventListener("wheel", (event) => this.wheel(event, canvas), { passive: false });
  }

  wheel(event, canvas) {
    const zooms = event.ctrlKey || event.metaKey;
    if (!zooms && !this.app.hasFocus()) return; // the notebook is being scrolled past us
    event.preventDefault();
    if (!zooms) return this.pan(event.deltaX, event.deltaY);
    const { left, top, width, height } = canvas.getBoundingClientRect();
    const offset = [event.clientX - left - width / 2, event.clientY - top - height / 2];
    this.zoom(Math.exp(-clamp(event.deltaY, -40, 40) / 200), offset);
  }

  say(text) {
    this.message.textContent = text;
    if (!text) return;
    this.scene = null;
    for (const { canvas, census } of this.sides) [canvas, census].forEach((part) => fill(part));
  }

  show(scene, view, heat) {
    const { history } = this.app;
    const { from, to } = view;
    this.say("");
    Object.assign(this, { scene, times: [from, to] });
    this.element.classList.toggle("single", from === to);
    this.sides.forEach((side, index) => {
      const time = this.times[index];
      const totals = history.rollUp(time, from, to, heat);
      const refused = view.refusal?.nodes ?? [];
      fill(side.canvas, drawScene(scene, time, { history, from, to, totals, heat, refused }));
      side.label.textContent = from === to ? "Graph" : index ? "After" : "Before";
      side.point.value = time;
      side.counts = census(scene, time, totals);
    });
    this.render();
  }

  highlight(id) {
    for (const box of this.element.querySelectorAll("[data-node]")) {
      box.classList.toggle("selected", +box.dataset.node === id);
    }
  }

  boxesOf(ids) {
    const holds = (face) => ids.includes(face.id) || face.inside?.some((id) => ids.includes(id));
    return this.scene?.boxes.filter((box) => !box.isBlock && box.faces.some(holds)) ?? [];
  }

  // Opens on all of the scene if that is legible, and otherwise on the nodes that matter.
  aim(ids = this.aimedAt ?? []) {
    Object.assign(this, { aimedAt: ids, wasMoved: false });
    const boxes = this.scene?.boxes.filter((box) => this.times.some((t) => faceAt(box, t)));
    const [width, height] = this.room();
    if (!boxes?.length || width <= 0) return;
    const all = { left: 0, top: 0, width: this.scene.size[0], height: this.scene.size[1] };
    const inner = boxes.filter((box) => !box.isOutside);
    const focus = bounds([this.boxesOf(ids), inner, boxes].find((some) => some.length));
    const fitting = (area) => Math.min(width / area.width, height / area.height);
    const least = ids.length
      ? clamp(fitting(focus), SMALLEST_CROPPED, 0.9)
      : clamp(width / focus.width, SMALLEST_CROPPED, 0.9);
    const fits = fitting(all) >= (ids.length ? LEGIBLE : JUST_LEGIBLE);
    const scale = fits ? Math.min(fitting(all), LARGEST_AT_FIRST) : least;
    const within = (wanted, size, seen) =>
      size <= seen ? size / 2 : clamp(wanted, seen / 2, size - seen / 2);
    const overflow = Math.max(0, focus.height - height / scale);
    const y = focus.top + (focus.height - overflow) / 2 - Math.min(overflow, HEADROOM);
    const seen = inner.filter((box) => Math.abs(box.centre[1] - y) < height / scale / 2);
    const across = focus.width > width / scale && seen.length ? bounds(seen) : focus;
    const x = within(across.left + across.width / 2, all.width, width / scale);
    this.camera = { x, y: within(y, all.height, height / scale), scale };
    this.render();
  }

  room() {
    const { clientWidth, clientHeight } = this.sides[1].canvas;
    return [clientWidth - MARGIN, clientHeight - MARGIN];
  }

  fit() {
    if (!this.scene) return;
    const [[width, height], room] = [this.scene.size, this.room()];
    const scale = Math.min(room[0] / width, room[1] / height, 2);
    this.camera = { x: width / 2, y: height / 2, scale };
    this.pan(0, 0);
  }

  pan(dx, dy) {
    if (!this.scene) return;
    const { camera, scene } = this;
    camera.x = clamp(camera.x + dx / camera.scale, 0, scene.size[0]);
    camera.y = clamp(camera.y + dy / camera.scale, 0, scene.size[1]);
    this.wasMoved = true;
    this.render();
  }

  zoom(factor, [x, y] = [0, 0]) {
    const scale = clamp(this.camera.scale * factor, 0.05, 4);
    const growth = scale / this.camera.scale - 1;
    this.camera.scale = scale;
    this.pan(x * growth, y * growth);
  }

  bringIntoView(element, canvas) {
    const [box, pane] = [element, canvas].map((item) => item.getBoundingClientRect());
    const past = (low, high) =>
      Math.min(0, box[low] - pane[low] - MARGIN) || Math.max(0, box[high] - pane[high] + MARGIN);
    this.pan(past("left", "right"), past("top", "bottom"));
  }

  // Paper has no camera, so each pane scales the whole scene to fit.
  prepareToPrint() {
    if (!this.scene) return;
    const [width, height] = this.scene.size;
    for (const { canvas, census, counts } of this.sides) {
      canvas.setAttribute(
        "viewBox",
        `${-MARGIN} ${-MARGIN} ${width + 2 * MARGIN} ${height + 2 * MARGIN}`,
      );
      canvas.firstChild.removeAttribute("transform");
      census.textContent = counts.filter(Boolean).join(" · ");
    }
  }

  render() {
    if (!this.scene) return;
    if (matchMedia("print").matches) return this.prepareToPrint();
    const { x, y, scale } = this.camera;
    const [width, height] = this.room().map((side) => side + MARGIN);
    const transform = `translate(${width / 2},${height / 2}) scale(${scale}) translate(${-x},${-y})`;
    const isAway = ({ centre }) =>
      Math.abs(centre[0] - x) * scale > width / 2 || Math.abs(centre[1] - y) * scale > height / 2;
    this.sides.forEach((side, index) => {
      side.canvas.removeAttribute("viewBox");
      side.canvas.firstChild.setAttribute("transform", transform);
      const away = this.scene.boxes.filter((box) => faceAt(box, this.times[index]) && isAway(box));
      const rest = away.length && `${counted(away.length, "box", "boxes")} out of view`;
      side.census.textContent = [...side.counts, rest].filter(Boolean).join(" · ");
    });
  }
}

// Says how much of the graph the picture leaves out.
function census(scene, time, totals) {
  const drawn = new Set();
  let closed = 0;
  for (const box of scene.boxes) {
    const face = faceAt(box, time);
    if (face && box.isBlock) closed += box.isOutside ? 0 : totals[face.id].nodes;
    else if (face) [face.id, ...(face.inside ?? [])].forEach((id) => id >= 0 && drawn.add(id));
  }
  const hidden = totals[0].nodes - drawn.size - closed;
  return [
    counted(totals[0].nodes, "node"),
    closed && `${number(closed)} in closed blocks`,
    hidden > 0 && `${number(hidden)} hidden`,
  ];
}

function pointOptions({ passes, steps, sides }) {
  const option = (value, text) => html("option", { value }, text);
  const acting = passes.filter((pass) => pass.stop > pass.start);
  const ends = acting.map((pass) => option(pass.stop, sides?.[1] ?? `after ${pass.name}`));
  const stops = new Set(acting.map((pass) => pass.stop));
  const within = steps.filter((step) => !stops.has(step.number));
  return [
    option(0, sides?.[0] ?? "the original"),
    html("optgroup", { label: "Passes" }, ends),
    html(
      "optgroup",
      { label: "Steps" },
      within.map((s) => option(s.number, `after step ${s.number}`)),
    ),
  ];
}
