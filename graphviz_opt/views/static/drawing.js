// Draws a scene at one time as SVG. Graphviz has already placed everything.

import { counted, percent, svg } from "./dom.js";
import { MARKS, during } from "./history.js";

const TITLE_HEIGHT = 28;
const ROW_HEIGHT = 15;
const PADDING = 12;

export function faceAt(box, time) {
  return box.faces.find((face) => during(face, time));
}

// `look` has the history, the compared times `from` and `to`, `totals` by block, and any `heat`.
export function drawScene(scene, time, look) {
  // Sides that were laid out apart have no places in common to compare.
  const other = scene.isApart ? time : time === look.from ? look.to : look.from;
  const frame = time === look.from ? scene.frames[0] : scene.frames.at(-1);
  return svg(
    "g",
    { class: "gvo-scene" },
    frame && drawFrame(frame, look.history.blocks[scene.block]),
    scene.boxes.map((box) => !faceAt(box, time) && faceAt(box, other) && drawVacancy(box)),
    scene.links.map((link) => drawLink(link, time, other)),
    scene.boxes.map((box) => drawBox(box, time, look)),
  );
}

function drawFrame([x, y, width, height], block) {
  return svg(
    "g",
    { class: "gvo-frame" },
    svg("rect", { x, y, width, height, rx: 10 }),
    svg("text", { x: x + 10, y: y + 15 }, block.name),
  );
}

// Shows where a node is on the other side, so that the gap explains itself.
function drawVacancy({ centre: [x, y], size: [width] }) {
  const place = { x: x - width / 2 + 8, y: y - 10, width: width - 16, height: 20 };
  return svg("rect", { class: "gvo-vacancy", rx: 6, ...place });
}

function drawLink({ route, label, spans, isControl }, time, other) {
  const labelsAt = (t) =>
    spans.filter(([born, died]) => during({ born, died }, t)).map((s) => s[2]);
  const labels = [...new Set(labelsAt(time))].sort((a, b) => b.length - a.length);
  if (!labels.length) return null;
  const [x, y, tipX, tipY] = route.slice(-4);
  const [dx, dy] = [0.42 * (tipY - y), 0.42 * (x - tipX)];
  const curve = route.length > 4 ? `C${route.slice(2, -2)}` : `L${tipX},${tipY}`;
  const classes = ["gvo-edge", isControl && "control", !labelsAt(other).length && "changed"];
  const text = labels.length > 1 ? `${labels[0]}, …` : labels[0];
  return svg(
    "g",
    { class: classes.filter(Boolean).join(" ") },
    labels.length > 1 && svg("title", {}, `Tensors of these shapes: ${labels.join(", ")}`),
    svg("path", { d: `M${route.slice(0, 2)}${curve}` }),
    route.length > 4 && svg("polygon", { points: [tipX, tipY, x + dx, y + dy, x - dx, y - dy] }),
    svg("text", { x: label[0] + 1, y: label[1] + 3.5 }, text),
  );
}

function drawBox(box, time, look) {
  const face = faceAt(box, time);
  if (!face) return null;
  const total = box.isBlock && look.totals[face.id];
  if (total && !total.nodes) return drawVacancy(box);
  const [width, height] = box.size;
  const mark = box.isBlock ? null : look.history.mark(face.id, look.from, look.to);
  const isRefused = !box.isBlock && look.refused.includes(face.id);
  const heat = time === look.history.end && (box.isBlock ? total.heat : look.heat?.[face.id]);
  const name = box.isBlock
    ? look.history.blocks[face.id].name
    : look.history.at(face.id, time).name;
  const said = box.isBlock ? `Open the block ${name}` : `${name}: ${face.title}`;
  const classes = ["gvo-box", `family-${face.family}`, mark && `mark-${mark}`];
  classes.push(
    isRefused && "mark-refused",
    face.backward && "backward",
    box.isOutside && "outside",
  );
  const rx = face.family === "port" || face.family === "constant" ? 14 : 6;
  const rows = face.rows ?? [];
  const top = (height - TITLE_HEIGHT - ROW_HEIGHT * rows.length) / 2;
  const line = (index) => ({ x: PADDING, y: top + 33 + ROW_HEIGHT * index, class: "row" });
  return svg(
    "g",
    {
      class: classes.filter(Boolean).join(" "),
      transform: `translate(${box.centre[0] - width / 2},${box.centre[1] - height / 2})`,
      [box.isBlock ? "data-block" : "data-node"]: face.id,
      tabindex: 0,
      role: "button",
      "aria-label": mark ? `${said}, ${MARKS[mark].text}` : said,
    },
    svg("title", {}, said),
    face.cutAbove && svg("path", { class: "stub", d: "M18,0v-14" }),
    face.cutBelow && svg("path", { class: "stub", d: `M18,${height}v14` }),
    box.isBlock && svg("rect", { class: "under", x: 3, y: 3, width, height, rx }),
    svg("rect", { class: "body", width, height, rx }),
    heat > 0 && svg("rect", { class: "glow", width, height, rx, opacity: 0.4 * Math.sqrt(heat) }),
    mark === "fused" &&
      svg("rect", { class: "inner", x: 3, y: 3, width: width - 6, height: height - 6, rx: 4 }),
    !mark && rx === 6 && svg("path", { class: "stripe", d: `M4.5,6V${height - 6}` }),
    svg(
      "text",
      { x: PADDING, y: top + 18.5 },
      face.backward && svg("tspan", { class: "nabla" }, "∇ "),
      svg("tspan", { class: "title" }, face.title),
      svg("tspan", { class: "note", dx: 8 }, face.note),
    ),
    box.isBlock
      ? svg("text", line(0), drawTotals(total))
      : rows.map((row, index) => svg("text", line(index), row)),
    mark && drawBadge(MARKS[mark].sign),
    isRefused && drawBadge("!"),
    heat > 0 && drawHeat(heat, width),
  );
}

function drawTotals({ nodes, marks }) {
  const changes = Object.keys(MARKS).filter((mark) => marks[mark]);
  return [
    counted(nodes, "node"),
    changes.map((mark) =>
      svg("tspan", { class: `count mark-${mark}`, dx: 6 }, MARKS[mark].sign + marks[mark]),
    ),
  ];
}

function drawBadge(sign) {
  return svg("g", { class: "badge" }, svg("circle", { r: 8 }), svg("text", { y: 4 }, sign));
}

function drawHeat(share, width) {
  return svg(
    "g",
    { class: "heat" },
    svg("rect", { x: width - 28, y: -9, width: 36, height: 15, rx: 7.5 }),
    svg("text", { x: width - 10, y: 2.5 }, percent(share)),
  );
}
