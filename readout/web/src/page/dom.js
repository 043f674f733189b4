// Helpers that find and build DOM elements. A string always becomes a text node and never markup, so that
// nothing that a user has typed can run as code.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

/**
 * Sets a new element's attributes and children, and returns the element.
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes A function is added as a listener for the event that its key names.
 * @param {Child[]} children
 */
function initialise(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  setChildren(element, children);
  return element;
}

/**
 * Replaces an element's children. Those of `children` that are empty, null or false are left out.
 * @param {Element} element
 * @param {Child[]} children
 */
export function setChildren(element, children) {
  element.replaceChildren(...children.flatMap((child) => child || []));
}

/**
 * Creates an HTML element.
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return initialise(document.createElement(tag), attributes, children);
}

/**
 * Creates an SVG element.
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return initialise(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Finds an element that has a `value`: an input, a text area or a select.
 * @param {string} id
 */
export const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/**
 * @param {Child[]} cells
 * @param {"td" | "th"} cellTag
 * @param {Attributes} attributes
 */
export function tableRow(cells, cellTag = "td", attributes = {}) {
  return html("tr", attributes, ...cells.map((cell) => html(cellTag, {}, cell)));
}

/**
 * Sets the options of a select, and keeps its selection. A select that already has these options is left
 * alone, since replacing them would close its open list.
 * @param {Element} element
 * @param {string[]} values
 * @param {(value: string) => string} labelOf
 */
export function setOptions(element, values, labelOf = (value) => value) {
  const select = /** @type {HTMLSelectElement} */ (element);
  const present = [...select.options].map((option) => [option.value, option.textContent]);
  const wanted = values.map((value) => [value, labelOf(value)]);
  if (JSON.stringify(present) === JSON.stringify(wanted)) return;
  const options = wanted.map(([value, label]) =>
    html("option", { value, selected: value === select.value }, label),
  );
  setChildren(select, options);
}

/**
 * Makes the browser save `text` as a file.
 * @param {string} fileName
 * @param {string} text
 */
export function download(fileName, text) {
  const href = URL.createObjectURL(new Blob([text]));
  html("a", { href, download: fileName }).click();
  URL.revokeObjectURL(href);
}
