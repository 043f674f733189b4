// Zooming and moving the detector map with the wheel, by dragging, and with the keyboard.

import { measureMap } from "./detector-map.js";

/** @import { Detector, Tile } from "./detector-layout.js" */
/** @import { Viewport } from "./detector-map.js" */

/** A press that moves less than this is a click. */
const MIN_DRAG_PX = 4;
/** A channel that has been searched for is shown at least this large, in units of the page's font size. */
const FOUND_TILE_SIZE = 5;
/** @type {Record<string, number[]>} */
const ARROW_STEPS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
/** @type {Record<string, number>} */
const ZOOM_KEYS = { "+": 2, "=": 2, "-": 0.5, 0: 0 };

export class MapZoom {
  /** @type {Viewport} */
  viewport = { zoom: 1, x: 0.5, y: 0.5 };
  /** @type {Detector | undefined} */
  #detector;
  #element;
  #onMove;

  /**
   * @param {HTMLElement} element
   * @param {() => void} onMove Called when the user has changed the viewport.
   * @param {(address: string) => void} onClick Called with the channel that the user has clicked.
   */
  constructor(element, onMove, onClick) {
    this.#element = element;
    this.#onMove = onMove;
    element.addEventListener("wheel", (event) => {
      event.preventDefault();
      const { left, top } = element.getBoundingClientRect();
      const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? event.deltaY : 30 * event.deltaY;
      this.zoomBy(2 ** (-pixels / 240), [event.clientX - left, event.clientY - top]);
    });
    element.addEventListener("keydown", (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      const step = element.clientHeight / 4;
      const arrow = ARROW_STEPS[event.key];
      if (arrow) this.#moveBy(step * arrow[0], step * arrow[1]);
      else if (event.key in ZOOM_KEYS) this.zoomBy(ZOOM_KEYS[event.key]);
      else return;
      event.preventDefault();
    });
    element.addEventListener("pointerdown", (event) => {
      if (event.button === 0) this.#followPress(event, onClick);
    });
  }

  /**
   * Shows all of a detector, unless it is the one that is already shown.
   * @param {Detector} detector
   */
  setDetector(detector) {
    if (detector.name !== this.#detector?.name) this.viewport = { zoom: 1, x: 0.5, y: 0.5 };
    this.#detector = detector;
    this.#keepInView();
  }

  /**
   * @param {number} factor
   * @param {number[]} [fixedPixel] The point that stays where it is. By default the centre.
   */
  zoomBy(factor, fixedPixel) {
    if (!this.#detector) return;
    const before = this.viewport.zoom;
    const { width, height, scale } = measureMap(this.#element, this.#detector, 1);
    const smallest = this.#detector.tiles.reduce((least, tile) => Math.min(least, tile.height), 1);
    const greatestZoom = Math.min(width, height) / (smallest * scale);
    this.viewport.zoom = Math.max(1, Math.min(greatestZoom, before * factor));
    const [x, y] = fixedPixel ?? [width / 2, height / 2];
    const shift = 1 - this.viewport.zoom / before;
    this.#moveBy(shift * (x - width / 2), shift * (y - height / 2));
  }

  /**
   * Centres the view on a tile, and zooms in if the tile is too small to read.
   * @param {Tile} tile
   */
  centreOn({ x, y, width, height }) {
    if (!this.#detector) return;
    const { scale, fontSize } = measureMap(this.#element, this.#detector, 1);
    const wanted = (FOUND_TILE_SIZE * fontSize) / (width * scale);
    this.viewport = {
      zoom: Math.max(this.viewport.zoom, wanted),
      x: (x + width / 2) / this.#detector.width,
      y: (y + height / 2) / this.#detector.height,
    };
    this.#moveBy(0, 0);
  }

  /**
   * @param {number} rightPx
   * @param {number} downPx
   */
  #moveBy(rightPx, downPx) {
    this.#keepInView(rightPx, downPx);
    this.#onMove();
  }

  /** Moves the detector by these distances, but no further than to the edge of the view. */
  #keepInView(rightPx = 0, downPx = 0) {
    if (!this.#detector) return;
    const { width, height, scale } = measureMap(this.#element, this.#detector, this.viewport.zoom);
    /** @type {(centre: number, movedPx: number, viewPx: number, detectorPx: number) => number} */
    const moved = (centre, movedPx, viewPx, detectorPx) => {
      const margin = Math.min(0.5, viewPx / detectorPx / 2);
      return Math.max(margin, Math.min(1 - margin, centre - movedPx / detectorPx));
    };
    this.viewport.x = moved(this.viewport.x, rightPx, width, this.#detector.width * scale);
    this.viewport.y = moved(this.viewport.y, downPx, height, this.#detector.height * scale);
  }

  /**
   * Treats a press as a drag or as a click. The browser's own click would be lost if the map were redrawn
   * during the press.
   * @param {PointerEvent} press
   * @param {(address: string) => void} onClick
   */
  #followPress(press, onClick) {
    const pressed = /** @type {Element} */ (press.target).closest(".cell")?.getAttribute("data-address");
    const listeners = new AbortController();
    const { signal } = listeners;
    let last = press;
    /** @type {(event: PointerEvent) => void} */
    const drag = (event) => {
      const right = event.clientX - last.clientX;
      const down = event.clientY - last.clientY;
      if (last === press && Math.hypot(right, down) < MIN_DRAG_PX) return;
      last = event;
      this.#moveBy(right, down);
    };
    this.#element.setPointerCapture(press.pointerId);
    this.#element.addEventListener("pointermove", drag, { signal });
    this.#element.addEventListener("pointerup", () => last === press && pressed && onClick(pressed), {
      signal,
    });
    this.#element.addEventListener("lostpointercapture", () => listeners.abort(), { signal });
  }
}
