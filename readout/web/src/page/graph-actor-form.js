// The form with the settings of the actor that is selected in the Graph tab.

import { byId, html, setChildren } from "./dom.js";
import { outputsOf, portsOf } from "./graph-actors.js";
import { choiceMenu, labelledField, objectFields, withRemoveButton } from "./schema-form.js";

/** @import { Settings } from "./api.js" */
/** @import { Catalogue, Editor } from "./graph-actors.js" */
/** @import { DiagramActions } from "./graph-diagram-input.js" */
/** @import { Schema } from "./schema-form.js" */
/**
 * @typedef {Pick<DiagramActions, "connect" | "disconnect" | "remove"> & {
 *   set: (name: string, settings: Settings, rebuildsForm: boolean) => void
 * }} FormActions
 */

const KEYS = [
  ["Arrows", "select an actor"],
  ["Enter", "go to its settings; Escape comes back"],
  ["C, arrows, Enter", "connect it to another"],
  ["I", "select its next input"],
  ["Delete", "remove the actor or the input"],
  ["Ctrl+Z", "undo"],
  ["+ − 0, wheel", "zoom in, out, to fit"],
  ["Shift+arrows, drag", "pan"],
];

/** @returns {HTMLElement[]} */
const controls = () => [
  .../** @type {NodeListOf<HTMLElement>} */ (
    byId("actor").querySelectorAll("input, textarea, select, button")
  ),
];

/**
 * @param {Editor} editor
 * @param {string} name
 * @param {FormActions} actions
 */
function inputsField(editor, name, actions) {
  const inputs = editor.draft.inputsOf(name);
  const { takes } = portsOf(editor, name);
  const rows = inputs.map((input, index) =>
    withRemoveButton(html("output", {}, input), input, () => actions.disconnect(name, index)),
  );
  const candidates = editor.draft.names
    .filter((other) => other !== name && takes.includes(portsOf(editor, other).gives ?? ""))
    .flatMap((other) => outputsOf(editor, other))
    .filter((input) => !inputs.includes(input));
  const menu = choiceMenu("Connect an input", candidates, (input) => actions.connect(input, name));
  const description = `It takes ${[...new Set(takes)].join(" and ")}.`;
  return labelledField("inputs", description, html("div", { class: "group" }, ...rows, menu));
}

/**
 * Returns an engine's schema, extended by the keys that every actor has, except `engine` and `inputs`.
 * @param {Schema} schema
 * @param {Catalogue} catalogue
 */
function withCommonKeys(schema, { common }) {
  const keys = Object.entries(common.properties).filter(([key]) => key !== "engine" && key !== "inputs");
  return {
    properties: { ...schema.properties, ...Object.fromEntries(keys) },
    $defs: { ...schema.$defs, ...common.$defs },
  };
}

/**
 * Shows an actor's form, or the list of keys if no actor has this name. If the focus is in the form, it stays
 * at the same place.
 * @param {Editor} editor
 * @param {string} name
 * @param {FormActions} actions
 */
export function showActorForm(editor, name, actions) {
  const settings = editor.draft.settingsOf(name);
  if (!settings) {
    const keys = KEYS.flatMap(([key, effect]) => [html("dt", {}, key), html("dd", {}, effect)]);
    setChildren(byId("actor"), [html("small", {}, "No actor is chosen."), html("dl", {}, ...keys)]);
    return;
  }
  const focusIndex = controls().findIndex((control) => control === document.activeElement);
  const schema = editor.catalogue.engines[settings.engine]?.schema ?? {};
  const formSchema = withCommonKeys(schema, editor.catalogue);
  const removeButton = html("button", { class: "halt", click: () => actions.remove(name) }, "Remove actor");
  setChildren(byId("actor"), [
    html("h2", {}, `${name} · ${settings.engine}`, removeButton),
    html("small", {}, (schema.description ?? "").replaceAll("`", "")),
    portsOf(editor, name).takes.length === 0
      ? html("p", { class: "warn" }, "A source cannot change while the graph runs.")
      : inputsField(editor, name, actions),
    objectFields(formSchema, formSchema, settings, (edited, rebuildsForm = false) =>
      actions.set(name, edited, rebuildsForm),
    ),
  ]);
  controls()[focusIndex]?.focus();
}

/** Moves the focus to the first setting of the form. */
export function focusActorForm() {
  /** @type {HTMLElement | null} */ (byId("actor").querySelector(".field select, .field input"))?.focus();
}

/**
 * Marks the field of a setting that the appliance has refused, and brings it into view.
 * @param {string} key
 */
export function markWrongField(key) {
  const quoted = `"${CSS.escape(key)}"`;
  const field = byId("actor").querySelector(
    `:scope > [data-key=${quoted}], :scope > .group > [data-key=${quoted}]`,
  );
  field?.classList.add("wrong");
  field?.addEventListener("input", () => field.classList.remove("wrong"));
  field?.scrollIntoView({ block: "nearest" });
}
