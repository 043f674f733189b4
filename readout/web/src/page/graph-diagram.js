// Draws a graph as boxes and arcs, from the top down, and lets the user select and connect the boxes.

import { setChildren, svg } from "./dom.js";

/**
 * @typedef {object} Arc
 * @property {string} from The name of the actor at which the arc starts.
 * @property {string[]} lines The lines of the arc's label.
 * @property {boolean} isCrowded Whether the arc's queue is over half full.
 */
/** @typedef {{ name: string, engine: string, classes: string, hasOutput: boolean, arcs: Arc[] }} Box */
/** @typedef {{ x: number, y: number }} Point */

const BOX_WIDTH = 144;
const BOX_HEIGHT = 46;
const COLUMN_PITCH = 156;
const ROW_PITCH = 108;

/**
 * Returns the middle of each box's top edge, by the box's name. A box is placed below all its inputs, and is
 * centred over the boxes that have it as their first input.
 * @param {Box[]} boxes
 */
function layOut(boxes) {
  const byName = new Map(boxes.map((box) => [box.name, box]));
  /** @type {Map<string, number>} */
  const depths = new Map();
  /** @type {(box: Box) => number} */
  const depthOf = (box) => {
    if (!depths.has(box.name)) {
      // An edited graph may have a cycle. Storing a provisional depth first stops the recursion from looping.
      depths.set(box.name, 0);
      const inputs = box.arcs.flatMap((arc) => byName.get(arc.from) ?? []);
      depths.set(box.name, Math.max(-1, ...inputs.map(depthOf)) + 1);
    }
    return Number(depths.get(box.name));
  };
  /** @type {Map<string, Point>} */
  const positions = new Map();
  let columnsUsed = 0;
  /**
   * Places a box and the boxes that it feeds, and returns the box's x.
   * @type {(box: Box) => number}
   */
  const place = (box) => {
    const position = { x: 0, y: depthOf(box) * ROW_PITCH };
    positions.set(box.name, position);
    const children = boxes.filter((other) => other.arcs[0]?.from === box.name && !positions.has(other.name));
    const childXs = children.map(place);
    if (childXs.length > 0) {
      position.x = (childXs[0] + childXs[childXs.length - 1]) / 2;
    } else {
      position.x = columnsUsed * COLUMN_PITCH;
      columnsUsed += 1;
    }
    return position.x;
  };
  for (const box of boxes.toSorted((a, b) => depthOf(a) - depthOf(b))) {
    if (!positions.has(box.name)) place(box);
  }
  return positions;
}

/**
 * Returns the SVG path of an arc: a curve across to the column of `to`, and then a line down.
 * @param {Point} from
 * @param {Point} to
 */
function arcPath(from, to) {
  const curve = `C${from.x},${from.y + 34} ${to.x},${from.y - 4} ${to.x},${from.y + 34}`;
  return `M${from.x},${from.y} ${curve} L${to.x},${to.y}`;
}

/**
 * @param {Box} box
 * @param {Map<string, Point>} positions
 */
function drawArcsInto(box, positions) {
  return box.arcs.map(({ from, lines, isCrowded }, index) => {
    const start = positions.get(from);
    const end = positions.get(box.name);
    if (!start || !end) return null;
    const x = end.x + BOX_WIDTH * ((index + 0.5) / box.arcs.length - 0.5);
    const path = svg("path", { d: arcPath({ x: start.x, y: start.y + BOX_HEIGHT }, { x, y: end.y }) });
    const labels = lines.map((line, row) => {
      const y = end.y - 7 - 14 * (lines.length - 1 - row) - 28 * index;
      return svg("text", { x, y, class: row > 0 && "small" }, line);
    });
    return svg("g", { class: `arc ${isCrowded ? "crowded" : ""}`, "data-to": box.name }, path, ...labels);
  });
}

/**
 * @param {Box} box
 * @param {Point} position
 */
function drawBox({ name, engine, classes, hasOutput }, { x, y }) {
  return svg(
    "g",
    { class: `node ${classes}`, transform: `translate(${x} ${y})`, "data-name": name, tabindex: 0 },
    svg("title", {}, name),
    svg("rect", { x: -BOX_WIDTH / 2, width: BOX_WIDTH, height: BOX_HEIGHT, rx: 7 }),
    svg("text", { y: 20, "font-weight": "bold" }, name.length > 15 ? `${name.slice(0, 14)}…` : name),
    svg("text", { y: 36, class: "small" }, engine),
    hasOutput && svg("circle", { cy: BOX_HEIGHT, r: 6 }),
  );
}

/**
 * Redraws the diagram in an SVG element, unless the user is dragging a new arc.
 * @param {Element} element
 * @param {Box[]} boxes
 */
export function drawDiagram(element, boxes) {
  if (element.querySelector(".drag-line")) return;
  const positions = layOut(boxes);
  const arcs = boxes.flatMap((box) => drawArcsInto(box, positions));
  const nodes = boxes.map((box) => drawBox(box, /** @type {Point} */ (positions.get(box.name))));
  const points = [...positions.values()];
  const right = Math.max(0, ...points.map(({ x }) => x));
  const bottom = Math.max(0, ...points.map(({ y }) => y));
  const width = Math.max(right + COLUMN_PITCH, 5 * COLUMN_PITCH);
  const height = Math.max(bottom + BOX_HEIGHT + 16, 5 * ROW_PITCH);
  element.setAttribute("viewBox", `${(right - width) / 2} -4 ${width} ${height}`);
  setChildren(element, [...arcs, ...nodes]);
}

/**
 * Returns the name of the box on which an event happened, if it happened on one.
 * @param {Event} event
 */
function boxNameAt(event) {
  const target = /** @type {Element} */ (event.target);
  return target.closest?.(".node")?.getAttribute("data-name");
}

/**
 * Draws a line from where the pointer went down to wherever it moves, until it is released.
 * @param {SVGSVGElement} drawing
 * @param {PointerEvent} down
 * @param {(release: Event) => void} onRelease
 */
function dragLine(drawing, down, onRelease) {
  /** @type {(event: PointerEvent) => DOMPoint} */
  const pointOf = (event) =>
    new DOMPoint(event.clientX, event.clientY).matrixTransform(drawing.getScreenCTM()?.inverse());
  const start = pointOf(down);
  const line = drawing.appendChild(svg("path", { class: "drag-line" }));
  const listeners = new AbortController();
  /** @type {(event: PointerEvent) => void} */
  const move = (event) => {
    const end = pointOf(event);
    line.setAttribute("d", `M${start.x},${start.y} L${end.x},${end.y}`);
  };
  /** @type {(event: Event) => void} */
  const release = (event) => {
    listeners.abort();
    line.remove();
    onRelease(event);
  };
  addEventListener("pointermove", move, { signal: listeners.signal });
  addEventListener("pointerup", release, { signal: listeners.signal });
  addEventListener("pointercancel", release, { signal: listeners.signal });
}

/**
 * Listens for the user's actions on the diagram.
 * @param {Element} element
 * @param {(name: string) => void} onSelect Called with a box's name, or with "" for a click on no box.
 * @param {(from: string, to: string) => void} onConnect Called after a drag from a box's dot to another box.
 */
export function listenToDiagram(element, onSelect, onConnect) {
  const drawing = /** @type {SVGSVGElement} */ (element);
  drawing.addEventListener("keydown", (event) => {
    if (event.key === "Enter") onSelect(boxNameAt(event) ?? "");
  });
  drawing.addEventListener("pointerdown", (down) => {
    const from = boxNameAt(down);
    if (!from || !(down.target instanceof SVGCircleElement)) {
      onSelect(from ?? "");
      return;
    }
    dragLine(drawing, down, (release) => {
      const to = boxNameAt(release);
      if (to && to !== from) onConnect(from, to);
    });
  });
}
