// Saves what is on show as a picture that stands alone, for slides.

import { html, svg } from "./dom.js";

const STYLES = [
  ...["fill", "fill-opacity", "stroke", "stroke-width", "stroke-dasharray", "stroke-linecap"],
  ...["stroke-linejoin", "opacity", "paint-order", "text-anchor", "text-decoration-line"],
  ...["font-family", "font-size", "font-weight", "font-style"],
];
const GAP = 32;
const HEADING = 44;
const MOST_PIXELS = 16000;

// A copy that no longer needs the style sheet.
function styledCopy(element) {
  const copy = element.cloneNode(true);
  const copies = [copy, ...copy.querySelectorAll("*")];
  [element, ...element.querySelectorAll("*")].forEach((original, index) => {
    const style = getComputedStyle(original);
    for (const name of STYLES) copies[index].style.setProperty(name, style.getPropertyValue(name));
  });
  return copy;
}

function sheet(root, width, height, ...children) {
  const { backgroundColor, color, fontFamily } = getComputedStyle(root);
  const size = { width, height, viewBox: `0 0 ${width} ${height}` };
  const paper = svg("rect", { width, height, fill: backgroundColor });
  return svg("svg", { ...size, fill: color, "font-family": fontFamily }, paper, children);
}

export function pictureOfPanes(root, { scene, sides }) {
  const shown = sides.filter((side) => side.element.offsetParent);
  const [width, height] = [Math.max(scene.size[0], 260), scene.size[1]];
  const halves = shown.map(({ canvas, label, point, counts }, index) => {
    const x = GAP + index * (width + GAP);
    const drawing = styledCopy(canvas.firstChild);
    drawing.setAttribute(
      "transform",
      `translate(${x + (width - scene.size[0]) / 2},${HEADING + 16})`,
    );
    const about = [point.element.selectedOptions[0]?.text, ...counts].filter(Boolean).join(" · ");
    return [
      svg("text", { x, y: 24, "font-size": 15, "font-weight": 700 }, label.textContent),
      svg("text", { x, y: 40, "font-size": 10 }, about),
      drawing,
    ];
  });
  return sheet(root, GAP + shown.length * (width + GAP), HEADING + height + GAP + 8, halves);
}

export function pictureOfCharts(root, charts) {
  let [width, height] = [0, 0];
  const copies = charts.map((chart) => {
    const [copy, box] = [styledCopy(chart), chart.getBoundingClientRect()];
    for (const name of ["width", "height", "max-width"]) copy.style.removeProperty(name);
    Object.entries({ y: height, width: box.width, height: box.height }).forEach(([key, value]) =>
      copy.setAttribute(key, value),
    );
    [width, height] = [Math.max(width, box.width), height + box.height];
    return copy;
  });
  return sheet(root, width, height, copies);
}

export async function savePicture(picture, name, format) {
  let blob = new Blob([new XMLSerializer().serializeToString(picture)], { type: "image/svg+xml" });
  if (format === "png") {
    const image = html("img", { src: URL.createObjectURL(blob) });
    await image.decode();
    URL.revokeObjectURL(image.src);
    const scale = Math.min(2, MOST_PIXELS / Math.max(image.width, image.height));
    const canvas = html("canvas", { width: image.width * scale, height: image.height * scale });
    canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
    blob = await new Promise((resolve) => canvas.toBlob(resolve));
  }
  download(blob, `${name}.${format}`);
}

export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
