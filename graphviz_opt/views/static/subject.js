// Which boxes of a scene a view is about. The camera opens on them.

import { faceAt } from "./drawing.js";

export function boxesOf(scene, ids) {
  const holds = (face) => ids.includes(face.id) || face.inside?.some((id) => ids.includes(id));
  return scene.boxes.filter((box) => !box.isBlock && box.faces.some(holds));
}

// A frame's title and its button, as a box that is always there.
function headingOf({ place: [x, y, width] }) {
  const faces = [{ born: 0, died: Infinity }];
  return { centre: [x + width / 2, y + 12], size: [width, 24], faces, isHeading: true };
}

// The first of these that the scene has: what the reader asked for, the nodes of the step,
// the selected node, what the pass changed, and the inside of the block.
export function subjectOf({ history, view, route, emphasis }) {
  const { from, to } = view;
  const isChanged = (box) => box.faces.some(({ id }) => history.mark(id, from, to));
  return (scene) => {
    const drawn = scene.boxes.filter((box) => faceAt(box, from) || faceAt(box, to));
    const inner = drawn.filter((box) => !box.isOutside);
    const homeOf = ({ isBlock, faces: [{ id }] }) => (isBlock ? id : history.byId.get(id).block);
    const choices = [
      emphasis.block
        ? [
            ...scene.frames.filter(({ block }) => block === emphasis.block).map(headingOf),
            ...inner.filter((box) => history.path(homeOf(box)).includes(emphasis.block)),
          ]
        : [],
      boxesOf(scene, [emphasis.node]),
      boxesOf(scene, view.nodes),
      boxesOf(scene, [route.node]),
      view.pass && !inner.some((box) => box.isBlock) ? inner.filter(isChanged) : [],
      inner,
    ];
    return choices.find((boxes) => boxes.length) ?? drawn;
  };
}
