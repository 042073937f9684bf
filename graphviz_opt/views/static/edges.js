// Draws a scene's edges. Those of one look share a group and one path for all their arrowheads,
// because the time that a step takes grows with the number of elements.

import { grouped, svg } from "./dom.js";
import { during } from "./history.js";

export function drawEdges(links, time, other) {
  const present = links.filter((link) => shapesAt(link, time).length);
  const lookOf = (link) =>
    `gvo-edge${link.isControl ? " control" : ""}${shapesAt(link, other).length ? "" : " changed"}`;
  const groups = [...grouped(present, lookOf)].map(([look, alike]) =>
    svg(
      "g",
      { class: look },
      alike.map((link) => drawLine(link, shapesAt(link, time))),
      svg("path", { class: "heads", d: alike.map(arrowhead).join("") }),
    ),
  );
  const labels = present.map((link) => drawShapes(link, shapesAt(link, time)));
  return [groups, svg("g", { class: "gvo-edge" }, labels)];
}

// Of the tensors that a link stands for, the longest first.
function shapesAt({ spans }, time) {
  const shapes = spans.filter(([born, died]) => during({ born, died }, time)).map((s) => s[2]);
  return [...new Set(shapes)].sort((a, b) => b.length - a.length);
}

function listOf(shapes) {
  return svg("title", {}, shapes.filter(Boolean).join(", "));
}

function drawLine({ route, label }, shapes) {
  const course = route.length > 4 ? `C${route.slice(2, -2)}` : `L${route.slice(-2)}`;
  const hint = (shapes.length > 1 || !label) && listOf(shapes);
  return svg("path", { d: `M${route.slice(0, 2)}${course}` }, hint);
}

function arrowhead({ route }) {
  if (route.length <= 4) return "";
  const [x, y, tipX, tipY] = route.slice(-4);
  const [dx, dy] = [0.42 * (tipY - y), 0.42 * (x - tipX)];
  return `M${[tipX, tipY, x + dx, y + dy, x - dx, y - dy]}Z`;
}

function drawShapes({ label }, shapes) {
  if (!label || !shapes[0]) return null;
  const rest = shapes.length > 1 && [", …", listOf(shapes)];
  return svg("text", { x: label[0] + 1, y: label[1] + 4 }, shapes[0], rest);
}
