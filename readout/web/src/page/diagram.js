// A graph as boxes and arcs, from the top down. Dragging from a box's port to another box connects them.

import { show, svg } from "./dom.js";

/** @typedef {{ from: string, lines: string[], isCrowded: boolean }} Arc `from` is an actor's name. */
/** @typedef {{ name: string, engine: string, classes: string, gives: boolean, arcs: Arc[] }} Box */
/** @typedef {{ x: number, y: number }} Place */

const [WIDTH, HEIGHT, ACROSS, DOWN] = [144, 46, 156, 108];

/** Each box is below all its inputs, and centred over those whose first input it is. @param {Box[]} boxes */
function layOut(boxes) {
  const byName = new Map(boxes.map((box) => [box.name, box]));
  /** @type {Map<string, number>} */
  const depths = new Map();
  /** @type {(box: Box) => number} */
  const depth = (box) => {
    if (!depths.has(box.name)) {
      // A draft may have a cycle.
      depths.set(box.name, 0);
      depths.set(box.name, Math.max(-1, ...box.arcs.flatMap((arc) => byName.get(arc.from) ?? []).map(depth)) + 1);
    }
    return Number(depths.get(box.name));
  };
  /** @type {Map<string, Place>} */
  const places = new Map();
  let columns = 0;
  /** @type {(box: Box) => number} */
  const place = (box) => {
    const own = { x: 0, y: depth(box) * DOWN };
    places.set(box.name, own);
    const below = boxes.filter((other) => other.arcs[0]?.from === box.name && !places.has(other.name)).map(place);
    return (own.x = below.length ? (below[0] + below[below.length - 1]) / 2 : columns++ * ACROSS);
  };
  for (const box of boxes.toSorted((a, b) => depth(a) - depth(b))) if (!places.has(box.name)) place(box);
  return places;
}

/** @param {Place} from @param {Place} to */
const curve = (from, to) => `M${from.x},${from.y} C${from.x},${from.y + 34} ${to.x},${from.y - 4} ${to.x},${from.y + 34} L${to.x},${to.y}`;

/** @param {Element} element @param {Box[]} boxes */
export function drawDiagram(element, boxes) {
  if (element.querySelector(".rubber")) return;
  const places = layOut(boxes);
  const arcs = boxes.flatMap((box) => box.arcs.map(({ from, lines, isCrowded }, index) => {
    const [start, end] = [places.get(from), places.get(box.name)];
    if (!start || !end) return null;
    const x = end.x + WIDTH * ((index + 0.5) / box.arcs.length - 0.5);
    const text = (/** @type {string} */ line, /** @type {number} */ row) =>
      svg("text", { x, y: end.y - 7 - 14 * (lines.length - 1 - row) - 28 * index, class: row > 0 && "small" }, line);
    return svg("g", { class: `arc ${isCrowded ? "crowded" : ""}`, "data-to": box.name },
      svg("path", { d: curve({ x: start.x, y: start.y + HEIGHT }, { x, y: end.y }) }), ...lines.map(text));
  }));
  const nodes = boxes.map(({ name, engine, classes, gives }) => {
    const { x, y } = /** @type {Place} */ (places.get(name));
    return svg("g", { class: `node ${classes}`, transform: `translate(${x} ${y})`, "data-name": name, tabindex: 0 },
      svg("title", {}, name),
      svg("rect", { x: -WIDTH / 2, width: WIDTH, height: HEIGHT, rx: 7 }),
      svg("text", { y: 20, "font-weight": "bold" }, name.length > 15 ? `${name.slice(0, 14)}…` : name),
      svg("text", { y: 36, class: "small" }, engine),
      gives && svg("circle", { cy: HEIGHT, r: 6 }));
  });
  const [right, bottom] = [Math.max(0, ...[...places.values()].map(({ x }) => x)), Math.max(0, ...[...places.values()].map(({ y }) => y))];
  const [width, height] = [Math.max(right + ACROSS, 5 * ACROSS), Math.max(bottom + HEIGHT + 16, 5 * DOWN)];
  element.setAttribute("viewBox", `${(right - width) / 2} -4 ${width} ${height}`);
  show(element, [...arcs, ...nodes]);
}

/**
 * @param {Element} element
 * @param {(name: string) => void} choose
 * @param {(from: string, to: string) => void} connect
 */
export function handleDiagram(element, choose, connect) {
  const drawing = /** @type {SVGSVGElement} */ (element);
  const nameAt = (/** @type {Event} */ { target }) => /** @type {Element} */ (target).closest?.(".node")?.getAttribute("data-name");
  const point = (/** @type {PointerEvent} */ event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(drawing.getScreenCTM()?.inverse());
  drawing.addEventListener("keydown", (event) => event.key === "Enter" && choose(nameAt(event) ?? ""));
  drawing.addEventListener("pointerdown", (down) => {
    const from = nameAt(down);
    if (!from || !(down.target instanceof SVGCircleElement)) return choose(from ?? "");
    const [start, rubber, dragging] = [point(down), drawing.appendChild(svg("path", { class: "rubber" })), new AbortController()];
    const { signal } = dragging;
    addEventListener("pointermove", (move) => rubber.setAttribute("d", `M${start.x},${start.y} L${point(move).x},${point(move).y}`), { signal });
    for (const type of ["pointerup", "pointercancel"]) {
      addEventListener(type, (up) => {
        const to = nameAt(up);
        dragging.abort();
        rubber.remove();
        if (to && to !== from) connect(from, to);
      }, { signal });
    }
  });
}
