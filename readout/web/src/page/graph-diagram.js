// Draws a graph as boxes and arcs, from the top down.

import { setChildren, svg } from "./dom.js";
import { BOX_HEIGHT, LANE_WIDTH, layOut } from "./graph-layout.js";

/** @import { Place } from "./graph-layout.js" */
/** @import { Viewport } from "./graph-viewport.js" */
/**
 * @typedef {object} Arc
 * @property {string} input The input that the arc stands for, as ACTOR or ACTOR:STATE.
 * @property {string} from The name of the actor at which the arc starts.
 * @property {string[]} lines The lines of the arc's label.
 * @property {boolean} isCrowded Whether the arc's queue is over half full.
 */
/** @typedef {{ name: string, engine: string, classes: string, hasOutput: boolean, arcs: Arc[] }} Box */

/** The height above a box in which the labels of its arcs stand. */
const LABEL_HEIGHT = 34;
const DOT_RADIUS = 7;

/**
 * Returns a line of text that `shorten` will fit into `width`.
 * @param {string} text
 * @param {number} width
 * @param {Record<string, string | number | false>} attributes
 */
const fittedText = (text, width, attributes) => svg("text", { ...attributes, "data-width": width }, text);

/**
 * Cuts each text that is wider than its place, and ends it with an ellipsis.
 * @param {SVGSVGElement} drawing
 */
function shorten(drawing) {
  const texts = [...drawing.querySelectorAll("text")];
  const shares = texts.map((text) => Number(text.dataset.width) / text.getComputedTextLength());
  texts.forEach((text, index) => {
    if (shares[index] >= 1) return;
    let kept = text.textContent.slice(0, Math.floor(text.textContent.length * shares[index]));
    do {
      kept = kept.slice(0, -1);
      text.textContent = `${kept}…`;
    } while (kept && text.getComputedTextLength() > Number(text.dataset.width));
  });
}

/**
 * Returns the SVG path of an arc. It turns at once to the place above its end, unless a box is in the way.
 * @param {Place} from
 * @param {{ x: number, y: number }} to
 * @param {Map<string, Place>} places
 */
function arcPath(from, to, places) {
  const isBlocked = [...places.values()].some(
    ({ x, y, width }) => y > from.y && y < to.y && Math.abs(x - to.x) <= width / 2,
  );
  const top = from.y + BOX_HEIGHT;
  const turned = isBlocked ? to.y - LABEL_HEIGHT : top + 30;
  const pull = Math.max(26, Math.abs(turned - top) / 4);
  return `M${from.x},${top} C${from.x},${top + pull} ${to.x},${turned - pull} ${to.x},${turned} V${to.y}`;
}

/**
 * Returns the line and the label of each arc into a box. The label is what the user points at or focuses.
 * @param {Box} box
 * @param {Map<string, Place>} places
 * @param {string} selected The arcs of this actor stand out.
 */
function drawArcsInto(box, places, selected) {
  const end = /** @type {Place} */ (places.get(box.name));
  return box.arcs.map(({ input, from, lines, isCrowded }, index) => {
    const start = places.get(from);
    const x = end.x + LANE_WIDTH * (index - (box.arcs.length - 1) / 2);
    const classes = [isCrowded && "crowded", [from, box.name].includes(selected) && "of-chosen"];
    const d = start && arcPath(start, { x, y: end.y }, places);
    const width = LANE_WIDTH - 6;
    const description = `${input} into ${box.name}`;
    const label = svg(
      "g",
      {
        class: "arc",
        transform: `translate(${x} ${end.y})`,
        "data-to": box.name,
        "data-index": index,
        tabindex: -1,
        role: "button",
        "aria-label": description,
      },
      svg("title", {}, description),
      svg("rect", { x: -width / 2, y: -LABEL_HEIGHT, width, height: LABEL_HEIGHT - 2, rx: 4 }),
      ...lines.map((line, row) =>
        fittedText(line, width, { y: -7 - 14 * (lines.length - 1 - row), class: row > 0 && "small" }),
      ),
    );
    return { line: svg("path", { d, class: ["arc-line", ...classes.filter(Boolean)].join(" ") }), label };
  });
}

/**
 * @param {Box} box
 * @param {Place} place
 * @param {boolean} isSelected
 */
function drawBox({ name, engine, classes, hasOutput }, { x, y, width }, isSelected) {
  return svg(
    "g",
    {
      class: `node ${classes} ${isSelected ? "chosen" : ""}`,
      transform: `translate(${x} ${y})`,
      "data-name": name,
      tabindex: -1,
      role: "button",
      "aria-label": `${name}, ${engine}`,
      "aria-pressed": String(isSelected),
    },
    svg("title", {}, name),
    svg("rect", { x: -width / 2, width, height: BOX_HEIGHT, rx: 7 }),
    fittedText(name, width - 10, { y: 20, "font-weight": "bold" }),
    fittedText(engine, width - 10, { y: 36, class: "small" }),
    hasOutput && svg("circle", { cy: BOX_HEIGHT, r: DOT_RADIUS }),
  );
}

/**
 * Finds an actor's box, or with `index` the label of one of its inputs.
 * @param {Element} drawing
 * @param {string} name
 * @param {string | number} [index]
 * @returns {SVGElement | null}
 */
export function findPart(drawing, name, index) {
  const quoted = `"${CSS.escape(name)}"`;
  return drawing.querySelector(
    index === undefined ? `[data-name=${quoted}]` : `[data-to=${quoted}][data-index="${index}"]`,
  );
}

/**
 * Redraws the diagram, unless the user is dragging a new arc. The keyboard's focus stays where it is.
 * @param {Viewport} viewport
 * @param {Box[]} boxes
 * @param {string} selected The name of the selected actor, or "".
 */
export function drawDiagram(viewport, boxes, selected) {
  const { drawing } = viewport;
  if (drawing.querySelector(".drag-line")) return;
  const places = layOut(boxes);
  const arcs = boxes.flatMap((box) => drawArcsInto(box, places, selected));
  const nodes = boxes.map((box) =>
    drawBox(box, /** @type {Place} */ (places.get(box.name)), box.name === selected),
  );
  const focused = /** @type {SVGElement | null} */ (drawing.querySelector(":focus"));
  setChildren(drawing, [...arcs.map(({ line }) => line), ...arcs.map(({ label }) => label), ...nodes]);

  const all = [...places.values()];
  const left = Math.min(0, ...all.map(({ x, width }) => x - width / 2));
  const right = Math.max(0, ...all.map(({ x, width }) => x + width / 2));
  const bottom = Math.max(0, ...all.map(({ y }) => y)) + BOX_HEIGHT + DOT_RADIUS;
  viewport.setContent({ x: left, y: 0, width: right - left, height: bottom });
  shorten(drawing);

  // The diagram is one stop of the Tab key, and the arrow keys move within it.
  const { name = "", to = name, index } = focused?.dataset ?? {};
  const stop = findPart(drawing, to, index) ?? findPart(drawing, to) ?? findPart(drawing, selected);
  const tabStop = /** @type {SVGElement | undefined} */ (stop ?? nodes[0]);
  tabStop?.setAttribute("tabindex", "0");
  if (focused) tabStop?.focus({ preventScroll: true });
}
