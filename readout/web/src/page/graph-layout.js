// Places the boxes of a graph's diagram, from the top down.

/** @import { Box } from "./graph-diagram.js" */
/** @typedef {{ x: number, y: number, width: number }} Place The middle of a box's top edge, and its width. */

export const BOX_HEIGHT = 46;
/** The width that each arc into a box has for its label. A box with several inputs is that much wider. */
export const LANE_WIDTH = 132;
const MIN_BOX_WIDTH = 144;
const COLUMN_GAP = 12;
const ROW_PITCH = 112;

/** @param {Box} box */
const widthOf = (box) => Math.max(MIN_BOX_WIDTH, box.arcs.length * LANE_WIDTH);

/**
 * Returns each box's place, by its name. A box is placed below all its inputs. It has a column of its own
 * with the boxes that have it as their first input, so no two boxes or labels overlap.
 * @param {Box[]} boxes
 */
export function layOut(boxes) {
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
  /** @type {(box: Box) => Box[]} */
  const childrenOf = (box) =>
    boxes.filter((other) => other.arcs[0]?.from === box.name && depthOf(other) > depthOf(box));
  /** @type {(row: Box[]) => number} */
  const rowWidth = (row) => row.reduce((sum, box) => sum + columnWidth(box), 0);
  /** @type {(box: Box) => number} */
  const columnWidth = (box) => Math.max(widthOf(box) + COLUMN_GAP, rowWidth(childrenOf(box)));

  /** @type {Map<string, Place>} */
  const places = new Map();
  /** @type {(row: Box[], middle: number) => void} */
  const placeRow = (row, middle) => {
    let left = middle - rowWidth(row) / 2;
    for (const box of row) {
      const x = left + columnWidth(box) / 2;
      places.set(box.name, { x, y: depthOf(box) * ROW_PITCH, width: widthOf(box) });
      placeRow(childrenOf(box), x);
      left += columnWidth(box);
    }
  };
  const children = new Set(boxes.flatMap(childrenOf));
  const roots = boxes.filter((box) => !children.has(box));
  placeRow(roots, 0);
  return places;
}
