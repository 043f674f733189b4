// Turns the user's pointer and keys on the diagram of the graph into actions.

import { svg } from "./dom.js";
import { findPart } from "./graph-diagram.js";

/** @import { Viewport } from "./graph-viewport.js" */
/**
 * @typedef {object} DiagramActions
 * @property {(name: string) => void} select Selects an actor, or with "" none.
 * @property {() => void} openForm Moves the focus to the selected actor's form.
 * @property {(from: string, to: string) => void} connect
 * @property {(name: string, index: number) => void} disconnect Removes one of an actor's inputs.
 * @property {(name: string) => void} remove
 * @property {(text: string) => void} prompt Says what to do next, or with "" that nothing is awaited.
 */

export const ZOOM_STEP = 1.3;
const PAN_STEP_PX = 80;
/** A pointer that moves less than this between its press and its release has clicked. */
const CLICK_SLACK_PX = 4;

/** @type {Record<string, [number, number]>} */
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/**
 * Returns the box or the arc's label on which an event happened.
 * @param {Event} event
 */
function partAt(event) {
  const target = /** @type {Element} */ (event.target);
  return /** @type {SVGElement | null} */ (target.closest(".node, .arc"));
}

/**
 * Follows a pointer that has gone down until it is released.
 * @param {(move: PointerEvent) => void} onMove
 * @param {(release: PointerEvent) => void} onRelease
 */
function followPointer(onMove, onRelease) {
  const listeners = new AbortController();
  /** @type {(event: PointerEvent) => void} */
  const release = (event) => {
    listeners.abort();
    onRelease(event);
  };
  addEventListener("pointermove", onMove, { signal: listeners.signal });
  addEventListener("pointerup", release, { signal: listeners.signal });
  addEventListener("pointercancel", release, { signal: listeners.signal });
}

/**
 * @param {Viewport} viewport
 * @param {DiagramActions} actions
 */
function listenToPointer(viewport, actions) {
  const { drawing } = viewport;
  /** @type {(down: PointerEvent, from: string) => void} */
  const dragArc = (down, from) => {
    const start = viewport.pointOf(down);
    const line = drawing.appendChild(svg("path", { class: "drag-line" }));
    followPointer(
      (move) => {
        const end = viewport.pointOf(move);
        line.setAttribute("d", `M${start.x},${start.y} L${end.x},${end.y}`);
      },
      (release) => {
        line.remove();
        // A finger's events all go to the element on which it went down.
        const target = document.elementFromPoint(release.clientX, release.clientY)?.closest(".node");
        const to = target?.getAttribute("data-name");
        if (to && to !== from) actions.connect(from, to);
      },
    );
  };
  /** @type {(down: PointerEvent) => void} */
  const dragView = (down) => {
    let last = down;
    followPointer(
      (move) => {
        const distance = Math.hypot(move.clientX - down.clientX, move.clientY - down.clientY);
        if (last === down && distance < CLICK_SLACK_PX) return;
        viewport.pan(last.clientX - move.clientX, last.clientY - move.clientY);
        last = move;
      },
      () => last === down && actions.select(""),
    );
  };
  drawing.addEventListener("pointerdown", (down) => {
    const part = partAt(down);
    const { name = "", to = name } = part?.dataset ?? {};
    if (down.button !== 0) return;
    if (!part) return dragView(down);
    if (down.target instanceof SVGCircleElement) return dragArc(down, name);
    part.focus();
    actions.select(to);
  });
  // Selecting redraws the element that was pressed, and the browser would then take the focus away.
  drawing.addEventListener("mousedown", (event) => event.preventDefault());
  /** @type {(event: WheelEvent) => void} */
  const zoom = (event) => {
    event.preventDefault();
    const steps = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? event.deltaY / 120 : event.deltaY / 3;
    viewport.zoom(ZOOM_STEP ** -steps, viewport.pointOf(event));
  };
  drawing.addEventListener("wheel", zoom, { passive: false });
}

/**
 * Returns the box that is next to `from` in a direction. Left and right go through every box, row by row.
 * @param {Element} drawing
 * @param {Element} from
 * @param {[number, number]} direction
 */
function neighbour(drawing, from, [right, down]) {
  const nodes = /** @type {SVGElement[]} */ ([...drawing.querySelectorAll(".node")]);
  const boxes = nodes.map((node) => {
    const { left, width, top } = node.getBoundingClientRect();
    return { node, x: left + width / 2, y: Math.round(top) };
  });
  boxes.sort((a, b) => a.y - b.y || a.x - b.x);
  const index = boxes.findIndex(({ node }) => node === from);
  if (right) return boxes.at((index + right) % boxes.length)?.node;
  const { x, y } = boxes[index];
  const beyond = boxes.filter((box) => (box.y - y) * down > 0);
  beyond.sort((a, b) => (a.y - b.y) * down || Math.abs(a.x - x) - Math.abs(b.x - x));
  return beyond[0]?.node;
}

/**
 * @param {Viewport} viewport
 * @param {DiagramActions} actions
 */
function listenToKeys(viewport, actions) {
  const { drawing } = viewport;
  /** The actor from which a new arc is being made, or "". */
  let arcStart = "";
  /** @type {(name: string) => void} */
  const setArcStart = (name) => {
    arcStart = name;
    actions.prompt(name && `Move to the actor that is to take ${name}, and press Enter. Escape cancels.`);
  };
  /** @type {(part: SVGElement | null | undefined) => void} */
  const moveTo = (part) => {
    if (!part) return;
    const { name = "", to = name } = part.dataset;
    viewport.reveal(part);
    part.focus({ preventScroll: true });
    actions.select(to);
  };
  drawing.addEventListener("keydown", (event) => {
    const part = partAt(event);
    if (!part || event.ctrlKey || event.metaKey || event.altKey) return;
    const { name: own = "", to: name = own, index } = part.dataset;
    const box = findPart(drawing, name) ?? part;
    const enter = () => {
      const from = arcStart;
      if (from) setArcStart("");
      actions.select(name);
      if (!from) actions.openForm();
      else if (from !== name) actions.connect(from, name);
    };
    const remove = () => (index ? actions.disconnect(name, Number(index)) : actions.remove(name));
    /** @type {Record<string, () => unknown>} */
    const commands = {
      enter,
      " ": () => actions.select(name),
      c: () => setArcStart(name),
      i: () => moveTo(findPart(drawing, name, Number(index ?? -1) + 1) ?? box),
      delete: remove,
      backspace: remove,
      escape: () => (arcStart ? setArcStart("") : moveTo(box)),
      "+": () => viewport.zoom(ZOOM_STEP),
      "=": () => viewport.zoom(ZOOM_STEP),
      "-": () => viewport.zoom(1 / ZOOM_STEP),
      0: () => viewport.fit(),
    };
    const direction = DIRECTIONS[event.key];
    const command = commands[event.key.toLowerCase()];
    if (direction && event.shiftKey) viewport.pan(direction[0] * PAN_STEP_PX, direction[1] * PAN_STEP_PX);
    else if (direction) moveTo(neighbour(drawing, box, direction));
    else if (command) command();
    else return;
    event.preventDefault();
  });
}

/**
 * @param {Viewport} viewport
 * @param {DiagramActions} actions
 */
export function listenToDiagram(viewport, actions) {
  listenToPointer(viewport, actions);
  listenToKeys(viewport, actions);
}
