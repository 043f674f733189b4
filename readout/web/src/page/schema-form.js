// Builds forms from JSON schemas. An empty field leaves its key out, so that the key takes its default.

import { html } from "./dom.js";

/** @typedef {Record<string, any>} Schema */
/**
 * Receives a field's new value. `rebuildsForm` is true if fields have been added or removed, so that the
 * form must be built again.
 * @typedef {(value: any, rebuildsForm?: boolean) => void} Setter
 */

/** A list with more items than this is edited as JSON, in one text field. */
const MAX_LIST_ITEMS = 32;
const DECIMAL_NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

/**
 * Simplifies a schema: follows its `$ref`, removes the alternative `null` of an optional value, and gathers
 * the constants of a `oneOf` into an `enum`.
 * @param {Schema} schema
 * @param {Schema} root The schema that has the `$defs`.
 * @returns {Schema}
 */
function resolve(schema, root) {
  const { $ref, anyOf, ...rest } = schema;
  if ($ref) return resolve({ ...root.$defs[$ref.split("/").at(-1)], ...rest }, root);
  const alternatives = anyOf?.filter((/** @type {Schema} */ option) => option.type !== "null");
  if (alternatives?.length === 1) return resolve({ ...alternatives[0], ...rest }, root);
  const constants = rest.oneOf?.flatMap((/** @type {Schema} */ option) => option.enum ?? option.const ?? []);
  return {
    ...rest,
    enum: rest.enum ?? (constants?.length ? constants : undefined),
    type: [rest.type].flat().find((type) => type !== "null"),
  };
}

/**
 * Returns the value that the text of a field stands for. Text that is no number, list or table is kept as a
 * string, so a mistyped number reaches the appliance, which refuses it with a reason.
 * @param {string} text
 * @param {Schema} schema
 */
function parseValue(text, schema) {
  if (text === "") return undefined;
  if (schema.type === "string") return text;
  if (DECIMAL_NUMBER.test(text)) return Number.isFinite(Number(text)) ? Number(text) : text;
  try {
    return JSON.parse(text) ?? text;
  } catch {
    return text;
  }
}

/** @param {unknown} value */
function formatValue(value) {
  if (value == null) return "";
  return typeof value === "string" ? value : JSON.stringify(value);
}

/**
 * @param {Element} content
 * @param {string} name What the button removes.
 * @param {() => void} onRemove
 */
export function withRemoveButton(content, name, onRemove) {
  const button = html("button", { click: onRemove, "aria-label": `Remove ${name}` }, "×");
  return html("div", { class: "row" }, content, button);
}

/**
 * @param {string} name
 * @param {string | undefined} description
 * @param {Element} content
 */
export function labelledField(name, description, content) {
  return html(
    content.matches(".group") ? "div" : "label",
    { class: "field", "data-key": name },
    html("span", {}, name),
    content,
    description && html("small", {}, description.replaceAll("`", "")),
  );
}

/**
 * Returns a select that shows `prompt` until the user picks one of `choices`.
 * @param {string} prompt
 * @param {string[]} choices
 * @param {(choice: string) => void} onChoice
 */
export function choiceMenu(prompt, choices, onChoice) {
  return html(
    "select",
    { change: ({ target }) => onChoice(target.value), "aria-label": prompt },
    html("option", { value: "" }, prompt),
    ...choices.map((choice) => html("option", {}, choice)),
  );
}

/**
 * Returns the control that edits one value: a select, a group of fields or a text field.
 * @param {Schema} unresolved
 * @param {Schema} root
 * @param {any} value
 * @param {Setter} set
 * @returns {Element}
 */
function valueField(unresolved, root, value, set) {
  const schema = resolve(unresolved, root);
  /** @type {unknown[] | undefined} */
  const choices = schema.type === "boolean" ? [true, false] : schema.enum;
  if (choices) {
    const defaultOption = html("option", {}, schema.default == null ? "" : `(${schema.default})`);
    const options = choices.map((choice) => html("option", { selected: choice === value }, String(choice)));
    return html(
      "select",
      { change: ({ target }) => set(choices[target.selectedIndex - 1]) },
      defaultOption,
      ...options,
    );
  }
  // A list of one text may be written as that text.
  const items = Array.isArray(value) ? value : [value ?? []].flat();
  if (schema.type === "array" && items.length <= MAX_LIST_ITEMS) return listFields(schema, root, items, set);
  if (schema.type === "object") return objectFields(schema, root, value ?? {}, set);
  const placeholder = formatValue(schema.default);
  /** @type {(text: string) => void} */
  const setText = (text) => set(parseValue(text.trim(), schema));
  if (schema.type === "string") return growingTextField(formatValue(value), placeholder, setText);
  return html("input", {
    type: "text",
    value: formatValue(value),
    placeholder,
    input: ({ target }) => setText(target.value),
  });
}

/**
 * Returns a text field that wraps its text and grows, so that a long expression is in view as a whole. The
 * style sheet sizes it by a hidden copy of the text.
 * @param {string} text
 * @param {string} placeholder
 * @param {(text: string) => void} onInput
 */
function growingTextField(text, placeholder, onInput) {
  const attributes = {
    rows: 1,
    placeholder,
    spellcheck: "false",
    keydown: (/** @type {KeyboardEvent} */ event) => event.key === "Enter" && event.preventDefault(),
    input: () => {
      frame.dataset.text = area.value;
      onInput(area.value);
    },
  };
  const area = html("textarea", attributes, text);
  const frame = html("div", { class: "growing", "data-text": text }, area);
  return frame;
}

/**
 * Returns the value with which a new item or key starts.
 * @param {Schema} unresolved
 * @param {Schema} root
 */
const emptyValue = (unresolved, root) => (resolve(unresolved, root).type === "object" ? {} : "");

/**
 * Returns a field for each item of a list, and a button that adds an item.
 * @param {Schema} schema
 * @param {Schema} root
 * @param {any[]} items
 * @param {Setter} set
 */
function listFields(schema, root, items, set) {
  const itemSchema = schema.items ?? {};
  const emptyItem = emptyValue(itemSchema, root);
  const rows = items.map((item, index) => {
    const field = valueField(itemSchema, root, item, (value, rebuildsForm) => {
      items = items.with(index, value ?? emptyItem);
      set(items, rebuildsForm);
    });
    return withRemoveButton(field, `item ${index + 1}`, () => set(items.toSpliced(index, 1), true));
  });
  const addButton = html("button", { click: () => set([...items, emptyItem], true) }, "Add");
  return html("div", { class: "group" }, ...rows, addButton);
}

/**
 * Returns a field for each key that an object's schema names. If the schema allows other keys, the result
 * also has a field for each other key in `values`, and a control that adds a key.
 * @param {Schema} schema
 * @param {Schema} root
 * @param {Record<string, any>} values
 * @param {Setter} set
 */
export function objectFields(schema, root, values, set) {
  const { properties = {}, additionalProperties, suggestions } = schema;
  /** @type {(key: string) => Setter} */
  const setterOf = (key) => (value, rebuildsForm) => {
    values = { ...values, [key]: value };
    if (value === undefined) delete values[key];
    set(values, rebuildsForm);
  };
  const namedFields = Object.entries(properties).map(([key, property]) =>
    labelledField(key, property.description, valueField(property, root, values[key], setterOf(key))),
  );
  if (!additionalProperties) return html("div", { class: "group" }, ...namedFields);

  const extraSchema = additionalProperties === true ? {} : additionalProperties;
  const extraKeys = Object.keys(values).filter((key) => !Object.hasOwn(properties, key));
  const extraFields = extraKeys.map((key) => {
    // A key whose field is emptied keeps its place among the others.
    /** @type {Setter} */
    const setValue = (value, rebuildsForm) => setterOf(key)(value ?? "", rebuildsForm);
    const field = labelledField(key, undefined, valueField(extraSchema, root, values[key], setValue));
    return withRemoveButton(field, key, () => setterOf(key)(undefined, true));
  });
  /** @type {(key: string) => void} */
  const addKey = (key) => {
    if (key && !Object.hasOwn(values, key)) setterOf(key)(emptyValue(extraSchema, root), true);
  };
  const unusedSuggestions = suggestions?.filter((/** @type {string} */ key) => !(key in values));
  const addControl = unusedSuggestions
    ? choiceMenu("Add a key", unusedSuggestions, addKey)
    : html("input", {
        type: "text",
        placeholder: "Add a key",
        "aria-label": "Add a key",
        change: ({ target }) => addKey(target.value.trim()),
      });
  return html("div", { class: "group" }, ...namedFields, ...extraFields, addControl);
}
