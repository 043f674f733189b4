// Zooms and pans the diagram of the graph.

/** @typedef {{ x: number, y: number, width: number, height: number }} Area */
/** @typedef {{ x: number, y: number, scale: number }} View The point in the middle, and pixels per unit. */

/** The limits of the scale, for text of 15 units and a root font of 15 pixels. */
const MIN_SCALE = 0.05;
const MAX_SCALE = 4;
const MAX_FITTED_SCALE = 1.15;
const MARGIN = 12;

export class Viewport {
  /** @type {Area} */
  #content = { x: 0, y: 0, width: 1, height: 1 };
  /**
   * Undefined while the whole diagram is fitted in.
   * @type {View | undefined}
   */
  #chosen;

  /** @param {SVGSVGElement} drawing */
  constructor(drawing) {
    this.drawing = drawing;
    new ResizeObserver(() => this.#show()).observe(drawing);
  }

  /** @returns {View} */
  get #view() {
    const { x, y, width, height } = this.#content;
    const { clientWidth, clientHeight } = this.drawing;
    const fitted = Math.min(clientWidth / (width + 2 * MARGIN), clientHeight / (height + 2 * MARGIN));
    const scale = Math.min(fitted, MAX_FITTED_SCALE * fontScale()) || 1;
    return this.#chosen ?? { x: x + width / 2, y: y + height / 2, scale };
  }

  /** @returns {Area} */
  get #visible() {
    const { x, y, scale } = this.#view;
    const width = this.drawing.clientWidth / scale;
    const height = this.drawing.clientHeight / scale;
    return { x: x - width / 2, y: y - height / 2, width, height };
  }

  #show() {
    const { x, y, width, height } = this.#visible;
    if (width > 0 && height > 0) this.drawing.setAttribute("viewBox", `${x} ${y} ${width} ${height}`);
  }

  /**
   * Shows a view. Its middle stays within the diagram, so the diagram cannot be lost from sight.
   * @param {View} view
   */
  #choose({ x, y, scale }) {
    const area = this.#content;
    this.#chosen = {
      x: clamp(x, area.x, area.x + area.width),
      y: clamp(y, area.y, area.y + area.height),
      scale,
    };
    this.#show();
  }

  /** @param {Area} content The area that the diagram covers. */
  setContent(content) {
    this.#content = content;
    if (this.#chosen) this.#choose(this.#chosen);
    else this.#show();
  }

  fit() {
    this.#chosen = undefined;
    this.#show();
  }

  /**
   * @param {number} factor
   * @param {{ x: number, y: number }} fixed The point of the diagram that stays in its place on the screen.
   */
  zoom(factor, fixed = this.#view) {
    const view = this.#view;
    const scale = clamp(view.scale * factor, Math.min(MIN_SCALE, view.scale), MAX_SCALE * fontScale());
    const ratio = view.scale / scale;
    this.#choose({ x: fixed.x + (view.x - fixed.x) * ratio, y: fixed.y + (view.y - fixed.y) * ratio, scale });
  }

  /**
   * Moves the view by a distance in pixels.
   * @param {number} right
   * @param {number} down
   */
  pan(right, down) {
    const { x, y, scale } = this.#view;
    this.#choose({ x: x + right / scale, y: y + down / scale, scale });
  }

  /**
   * Pans as little as is needed to bring an element into view.
   * @param {Element} element
   */
  reveal(element) {
    const inner = element.getBoundingClientRect();
    const outer = this.drawing.getBoundingClientRect();
    const right = Math.min(inner.left - outer.left, Math.max(0, inner.right - outer.right));
    const down = Math.min(inner.top - outer.top, Math.max(0, inner.bottom - outer.bottom));
    if (this.#chosen) this.pan(right, down);
  }

  /**
   * Returns the point of the diagram at which a pointer is.
   * @param {MouseEvent} event
   */
  pointOf(event) {
    return new DOMPoint(event.clientX, event.clientY).matrixTransform(this.drawing.getScreenCTM()?.inverse());
  }
}

/** @type {(value: number, low: number, high: number) => number} */
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

const fontScale = () => parseFloat(getComputedStyle(document.documentElement).fontSize) / 15;
