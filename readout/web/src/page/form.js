// Forms that are made from JSON schemas. An empty field leaves its key out, so that it takes its default.

import { html } from "./dom.js";

/** @typedef {Record<string, any>} Schema */
/** @typedef {(value: any, isReshaped?: boolean) => void} Setter `isReshaped` asks for the form to be made again. */

/** A longer list is edited as JSON. */
const MAX_ITEMS = 32;

/** Follows a reference, and sees through "or nothing". @param {Schema} schema @param {Schema} root @returns {Schema} */
function resolve(schema, root) {
  const { $ref, anyOf, ...own } = schema;
  if ($ref) return resolve({ ...root.$defs[$ref.split("/").at(-1)], ...own }, root);
  const options = anyOf?.filter((/** @type {Schema} */ option) => option.type !== "null");
  if (options?.length === 1) return resolve({ ...options[0], ...own }, root);
  const words = own.oneOf?.flatMap((/** @type {Schema} */ option) => option.enum ?? option.const ?? []);
  return { ...own, enum: own.enum ?? (words?.length ? words : undefined), type: [own.type].flat().find((type) => type !== "null") };
}

/** A bare word is a string. @param {string} text */
function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

/** @param {Element} content @param {() => void} remove */
export const removable = (content, remove) =>
  html("div", { class: "row" }, content, html("button", { click: remove, "aria-label": "Remove" }, "×"));

/** @param {string} name @param {string | undefined} about @param {Element} content */
export const labelled = (name, about, content) =>
  html(content.matches(".group") ? "div" : "label", { class: "field", "data-key": name },
    html("span", {}, name), content, about && html("small", {}, about.replaceAll("`", "")));

/** @param {string} prompt @param {string[]} choices @param {(choice: string) => void} choose */
export const chooser = (prompt, choices, choose) =>
  html("select", { change: ({ target }) => choose(target.value), "aria-label": prompt },
    html("option", { value: "" }, prompt), ...choices.map((choice) => html("option", {}, choice)));

/** @param {Schema} given @param {Schema} root @param {any} value @param {Setter} set @returns {Element} */
function field(given, root, value, set) {
  const schema = resolve(given, root);
  const words = schema.type === "boolean" ? [true, false] : schema.enum;
  if (words) {
    const option = (/** @type {unknown} */ word) => html("option", { selected: word === value }, String(word));
    return html("select", { change: ({ target }) => set(words[target.selectedIndex - 1]) },
      html("option", {}, schema.default == null ? "" : `(${schema.default})`), ...words.map(option));
  }
  if (schema.type === "array" && (value ?? []).length <= MAX_ITEMS) return list(schema, root, value ?? [], set);
  if (schema.type === "object") return table(schema, root, value ?? {}, set);
  // What is no number goes as it was typed, for the appliance to refuse.
  const read = (/** @type {string} */ text) => (text === "" ? undefined : schema.type === "string" ? text : parse(text));
  const write = (/** @type {unknown} */ own) => (own == null ? "" : typeof own === "string" ? own : JSON.stringify(own));
  return html("input", { type: "text", value: write(value), placeholder: write(schema.default), input: ({ target }) => set(read(target.value.trim())) });
}

/** @param {Schema} schema @param {Schema} root @param {any[]} items @param {Setter} set */
function list(schema, root, items, set) {
  const blank = resolve(schema.items ?? {}, root).type === "object" ? {} : "";
  const item = (/** @type {any} */ value, /** @type {number} */ index) => removable(
    field(schema.items ?? {}, root, value, (own, isReshaped) => set((items = items.with(index, own ?? blank)), isReshaped)),
    () => set(items.toSpliced(index, 1), true));
  return html("div", { class: "group" }, ...items.map(item), html("button", { click: () => set([...items, blank], true) }, "Add"));
}

/** The schema's own keys, and any others that it allows. @param {Schema} schema @param {Schema} root @param {Record<string, any>} values @param {Setter} set */
export function table(schema, root, values, set) {
  const { properties = {}, additionalProperties: other, suggestions } = schema;
  /** @type {(key: string) => Setter} */
  const setter = (key) => (value, isReshaped) => {
    values = Object.fromEntries(Object.entries({ ...values, [key]: value }).filter(([, own]) => own !== undefined));
    set(values, isReshaped);
  };
  const named = Object.entries(properties).map(([key, property]) =>
    labelled(key, property.description, field(property, root, values[key], setter(key))));
  if (!other) return html("div", { class: "group" }, ...named);

  const others = Object.keys(values).filter((key) => !(key in properties)).map((key) =>
    removable(labelled(key, undefined, field(other === true ? {} : other, root, values[key], setter(key))), () => setter(key)(undefined, true)));
  const add = (/** @type {string} */ key) => setter(key)(0, true);
  const adder = suggestions
    ? chooser("Add a key", suggestions.filter((/** @type {string} */ key) => !(key in values)), add)
    : html("input", { type: "text", placeholder: "Add a key", change: ({ target }) => add(target.value.trim()) });
  return html("div", { class: "group" }, ...named, ...others, adder);
}
