// The Graph tab: an editor for the running graph. Edits go into a draft, which the appliance validates or
// applies as a whole.

import { get, onClick, post, refresh } from "./api.js";
import { byId, download, html, inputById, setChildren, setOptions } from "./dom.js";
import { formatQuantity } from "./format.js";
import { drawDiagram, listenToDiagram } from "./graph-diagram.js";
import { choiceMenu, labelledField, objectFields, withRemoveButton } from "./schema-form.js";

/** @import { Graph, Ports, Settings, Status, Update } from "./api.js" */
/** @import { Arc, Box } from "./graph-diagram.js" */
/** @import { Schema } from "./schema-form.js" */

const HINT =
  "Click an actor to set it. Drag from its dot to another actor to connect them. " +
  "Nothing changes until you apply.";

/**
 * Each engine's input and output types and the schema of its settings, and the schema of the keys that every
 * actor has.
 * @type {{ engines: Record<string, Ports & { schema: Schema }>, common: Schema }}
 */
let catalogue;
/** @type {Update} */
let latest;
/**
 * The running graph as it was when the user began to edit the draft.
 * @type {{ graph: Graph, revision: number }}
 */
let base;
/** @type {Graph} */
let draft;
/** The name of the actor whose form is shown, or "" if none is selected. */
let selected = "";

/** @type {(a: unknown, b: unknown) => boolean} */
const isEqual = (a, b) => JSON.stringify(a) === JSON.stringify(b);

/** @type {(name: string) => string[]} */
const inputsOf = (name) => [draft.actors[name].inputs ?? []].flat();

/** @param {string} input An actor's input, as ACTOR or ACTOR:STATE. */
const actorOf = (input) => input.split(":")[0];

const draftRequest = () => ({ graph: draft, revision: base.revision });

/** @param {string} text */
function showMessage(text, className = "") {
  Object.assign(byId("verdict"), { textContent: text, className });
}

/**
 * Returns the input and output types of an actor in the draft. They are taken from the running actor if it
 * has the same engine, since the types of a user's program depend on its settings.
 * @param {string} name
 * @returns {Ports}
 */
function portsOf(name) {
  const { engine } = draft.actors[name];
  const isRunning = latest.status.graph[name]?.engine === engine;
  return (isRunning && latest.running.actors[name]) || catalogue.engines[engine];
}

/**
 * Returns the names by which other actors can take this actor as an input: ACTOR, and then ACTOR:STATE for
 * each state, trigger line or detector that it gives.
 * @param {string} name
 */
function outputsOf(name) {
  /** @type {Settings[]} */
  const classes = draft.actors[name].classes ?? [];
  /** @type {Settings[]} */
  const lines = draft.actors[name].engine === "trigger" ? (draft.actors[name].lines ?? []) : [];
  const draftStates = [
    ...classes.flatMap(({ state }) => state ?? []),
    ...lines.flatMap((line) => line.name ?? []),
  ];
  const states = new Set([...draftStates, ...(latest.running.actors[name]?.states ?? [])]);
  return [name, ...[...states].map((state) => `${name}:${state}`)];
}

function revertDraft() {
  base = latest.running;
  draft = structuredClone(base.graph);
  selectActor(selected);
}

/**
 * Sets an actor's settings in the draft.
 * @param {string} name
 * @param {Settings | undefined} settings Undefined removes the actor.
 * @param {boolean} rebuildsForm Whether the selected actor's form is to be built again.
 */
function editActor(name, settings, rebuildsForm = true) {
  const actors = { ...draft.actors, [name]: settings ?? {} };
  if (!settings) delete actors[name];
  draft = { ...draft, actors };
  if (isEqual(draft, base.graph)) showMessage(HINT);
  else showMessage("There are changes that have not been applied.", "warn");
  if (rebuildsForm) selectActor(selected);
  else drawDraft();
}

/** @type {(name: string, inputs: string[]) => void} */
const setInputs = (name, inputs) => editActor(name, { ...draft.actors[name], inputs });

/**
 * Adds an input to the actor `name`, if that actor takes the input's kind of data.
 * @param {string} input
 * @param {string} name
 */
function connect(input, name) {
  const { takes } = portsOf(name);
  const { gives } = portsOf(actorOf(input));
  if (!takes.includes(gives ?? "")) {
    showMessage(`${name} takes ${takes.join(" and ") || "nothing"}, but ${input} gives ${gives}`, "bad");
    return;
  }
  selected = name;
  setInputs(name, [...inputsOf(name), input]);
}

/**
 * Removes an actor from the draft, with the arcs that start at it.
 * @param {string} name
 */
function removeActor(name) {
  for (const other of Object.keys(draft.actors)) {
    const inputs = inputsOf(other).filter((input) => actorOf(input) !== name);
    if (inputs.length < inputsOf(other).length) setInputs(other, inputs);
  }
  editActor(name, undefined);
}

/** @param {string} name */
function inputsField(name) {
  const inputs = inputsOf(name);
  const { takes } = portsOf(name);
  const rows = inputs.map((input, index) =>
    withRemoveButton(html("output", {}, input), () => setInputs(name, inputs.toSpliced(index, 1))),
  );
  const candidates = Object.keys(draft.actors)
    .filter((other) => other !== name && takes.includes(portsOf(other).gives ?? ""))
    .flatMap(outputsOf)
    .filter((input) => !inputs.includes(input));
  const menu = choiceMenu("Connect an input", candidates, (input) => connect(input, name));
  return labelledField(
    "inputs",
    `It takes ${takes.join(" and ")}.`,
    html("div", { class: "group" }, ...rows, menu),
  );
}

/**
 * Returns an engine's schema, extended by the keys that every actor has, except `engine` and `inputs`.
 * @param {Schema} schema
 */
function withCommonKeys(schema) {
  const common = Object.entries(catalogue.common.properties).filter(
    ([key]) => key !== "engine" && key !== "inputs",
  );
  return {
    properties: { ...schema.properties, ...Object.fromEntries(common) },
    $defs: { ...schema.$defs, ...catalogue.common.$defs },
  };
}

/**
 * Marks an actor in the diagram and shows its form. A name that is not in the draft clears the selection.
 * @param {string} name
 */
function selectActor(name) {
  selected = Object.hasOwn(draft.actors, name) ? name : "";
  drawDraft();
  if (!selected) {
    setChildren(byId("actor"), [html("small", {}, "No actor is chosen.")]);
    return;
  }
  const settings = draft.actors[name];
  const { schema } = catalogue.engines[settings.engine];
  const formSchema = withCommonKeys(schema);
  const isSource = portsOf(name).takes.length === 0;
  const removeButton = html("button", { class: "halt", click: () => removeActor(name) }, "Remove actor");
  setChildren(byId("actor"), [
    html("h2", {}, `${name} · ${settings.engine}`, removeButton),
    html("small", {}, (schema.description ?? "").replaceAll("`", "")),
    isSource
      ? html("p", { class: "warn" }, "A source cannot change while the graph runs.")
      : inputsField(name),
    objectFields(formSchema, formSchema, settings, (edited, rebuildsForm = false) =>
      editActor(name, edited, rebuildsForm),
    ),
  ]);
}

/**
 * Describes the arc from `input` into the actor `name`, with its rate and its queue if it is running.
 * @param {string} name
 * @param {string} input
 * @returns {Arc}
 */
function describeArc(name, input) {
  /** @param {Status} status */
  const findArc = (status) => status.graph[name]?.inputs.find(({ from }) => from === input);
  const arc = findArc(latest.status);
  const [from, state] = input.split(":");
  if (!arc) return { from, lines: [state ?? "new"], isCrowded: false };
  const rate = latest.rate((status) => findArc(status)?.items);
  const flow = `${formatQuantity(rate, "").trim()} ${state ?? latest.running.actors[from]?.gives}/s`;
  return {
    from,
    lines: [flow, `queue ${arc.waiting} of ${arc.capacity}`],
    isCrowded: 2 * arc.waiting > arc.capacity,
  };
}

/**
 * @param {string} name
 * @returns {Box}
 */
function describeBox(name) {
  const settings = draft.actors[name];
  const isDown = latest.status.graph[name]?.down > 0;
  const isEdited = !isEqual(settings, base.graph.actors[name]);
  const classes = [name === selected && "chosen", isDown && "down", isEdited && "edited"];
  const replicas = settings.replicas > 1 ? ` × ${settings.replicas}` : "";
  return {
    name,
    engine: `${settings.engine}${replicas}${isDown ? " · DOWN" : ""}`,
    classes: classes.filter(Boolean).join(" "),
    hasOutput: portsOf(name).gives !== null,
    arcs: inputsOf(name).map((input) => describeArc(name, input)),
  };
}

function drawDraft() {
  drawDiagram(byId("diagram"), Object.keys(draft.actors).map(describeBox));
}

function addActor() {
  const engine = inputById("new-engine").value;
  const name = inputById("new-name").value.trim() || engine;
  if (!/^[\w-]{1,64}$/.test(name)) {
    showMessage("a name is up to 64 letters, digits, - and _", "bad");
  } else if (name in draft.actors) {
    showMessage(`the name ${name} is taken`, "bad");
  } else {
    selected = name;
    inputById("new-name").value = "";
    editActor(name, { engine });
  }
}

async function validateDraft() {
  await post("page/graph/check", draftRequest());
  return "The graph is valid.";
}

async function applyDraft() {
  const sent = draftRequest();
  const { message } = await post("page/graph/apply", sent);
  base = { graph: sent.graph, revision: sent.revision + 1 };
  refresh();
  return message;
}

async function saveDraft() {
  download("graph.toml", await post("page/graph/toml", draftRequest()));
  return "Saved as graph.toml. Keep it beside its channel map.";
}

listenToDiagram(byId("diagram"), selectActor, connect);
byId("add").addEventListener("click", addActor);
byId("revert").addEventListener("click", () => {
  revertDraft();
  showMessage(HINT);
});
onClick("validate", validateDraft, "verdict");
onClick("apply", applyDraft, "verdict");
onClick("save", saveDraft, "verdict");

/**
 * Redraws the Graph tab. A draft with no edits follows any change to the running graph.
 * @param {Update} update
 */
export async function showEditor(update) {
  catalogue ??= await get("page/engines");
  const nonSources = Object.keys(catalogue.engines).filter(
    (name) => catalogue.engines[name].takes.length > 0,
  );
  setOptions(inputById("new-engine"), nonSources);
  latest = update;
  if (!draft) showMessage(HINT);
  if (!draft || (isEqual(draft, base.graph) && update.running.revision !== base.revision)) revertDraft();
  else drawDraft();
}
