// Making elements. Strings become text nodes and never markup, so whatever users have typed stays text.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes A function is a listener.
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  return show(element, children);
}

/**
 * Replaces an element's children.
 * @template {Element} E
 * @param {E} element
 * @param {Child[]} children
 */
export function show(element, children) {
  element.replaceChildren(...children.flatMap((child) => child || []));
  return element;
}

/** @type {<K extends keyof HTMLElementTagNameMap>(tag: K, attributes?: Attributes, ...children: Child[]) => HTMLElementTagNameMap[K]} */
export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** Any control that has a value. @param {string} id */
export const control = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @type {(cells: Child[], tag?: "td" | "th", attributes?: Attributes) => HTMLElement} */
export const row = (cells, tag = "td", attributes = {}) => html("tr", attributes, ...cells.map((cell) => html(tag, {}, cell)));

/**
 * Gives a list these choices. It is left alone if it has them, so that it stays open.
 * @param {Element} list
 * @param {[value: string, label: string][]} choices
 */
export function offer(list, choices) {
  const select = /** @type {HTMLSelectElement} */ (list);
  const had = [...select.options].map((option) => [option.value, option.textContent]);
  if (JSON.stringify(had) === JSON.stringify(choices)) return;
  const chosen = select.value;
  show(select, choices.map(([value, label]) => html("option", { value, selected: value === chosen }, label)));
}

/** @param {number | null | undefined} value */
export const whole = (value) => (value == null ? "–" : Math.round(value).toLocaleString("en-US").replaceAll(",", "\u202f"));

/** Three figures, with a prefix. @param {number} value @param {string} unit */
export function scaled(value, unit) {
  if (!Number.isFinite(value)) return "–";
  const step = Math.min(4, Math.floor(Math.log10(Math.max(value, 1) * 1.0005) / 3));
  const figures = value === 0 ? "0" : (value / 1000 ** step).toPrecision(3);
  return `${figures}\u00a0${["", "k", "M", "G", "T"][step]}${unit}`;
}

/** @param {string} name @param {string} text */
export function download(name, text) {
  const href = URL.createObjectURL(new Blob([text]));
  html("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
