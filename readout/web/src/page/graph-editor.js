// The Graph tab: an editor for the running graph. Edits go into a draft, which the appliance validates or
// applies as a whole.

import { get, onClick, post, refresh } from "./api.js";
import { byId, download, inputById, setOptions } from "./dom.js";
import { focusActorForm, markWrongField, showActorForm } from "./graph-actor-form.js";
import { describeBox, portsOf, removedRecorders } from "./graph-actors.js";
import { listenToDiagram, ZOOM_STEP } from "./graph-diagram-input.js";
import { drawDiagram, findPart } from "./graph-diagram.js";
import { actorOf, Draft, isEqual } from "./graph-draft.js";
import { setHasDraft } from "./graph-file-notice.js";
import { Viewport } from "./graph-viewport.js";

/** @import { Settings, Update } from "./api.js" */
/** @import { Editor } from "./graph-actors.js" */

const HINT =
  "Click an actor to set it. Drag from its dot to another actor to connect them. " +
  "Nothing changes until you apply.";

const viewport = new Viewport(/** @type {SVGSVGElement} */ (document.querySelector("#diagram")));

/** @type {Editor} */
let editor;
/** The name of the actor whose form is shown, or "" if none is selected. */
let selected = "";
/** Counts the changes that are being applied, during which the draft does not follow the running graph. */
let applying = 0;

/** @param {string} text */
function showMessage(text, className = "") {
  Object.assign(byId("verdict"), { textContent: text, className });
}

function showDraftState() {
  const recorders = removedRecorders(editor);
  const warning = recorders.length ? ` They stop the recording by ${recorders.join(" and ")}.` : "";
  if (editor.draft.hasEdits) showMessage(`There are changes that have not been applied.${warning}`, "warn");
  else showMessage(HINT);
}

function drawDraft() {
  const { draft, latest } = editor;
  const boxes = draft.names.map((name) => describeBox(editor, name));
  drawDiagram(viewport, boxes, selected);
  byId("outdated-notice").hidden = !draft.hasEdits || draft.base.revision === latest.running.revision;
  byId("undo").setAttribute("aria-disabled", String(!draft.canUndo));
  setHasDraft(draft.hasEdits);
}

/**
 * Marks an actor in the diagram and shows its form. A name that is not in the draft clears the selection.
 * @param {string} name
 */
function select(name) {
  if (name !== selected) byId("actor").scrollTop = 0;
  selected = editor.draft.settingsOf(name) ? name : "";
  drawDraft();
  showActorForm(editor, selected, { connect, disconnect, remove, set });
}

/** @param {string} name The actor to select. */
function showEdit(name = selected) {
  showDraftState();
  select(name);
}

/** @param {Draft} draft */
function replaceDraft(draft) {
  editor.draft = draft;
  draft.store();
  showEdit();
}

/** @type {(name: string, settings: Settings, rebuildsForm: boolean) => void} */
function set(name, settings, rebuildsForm) {
  editor.draft.setActor(name, settings, !rebuildsForm);
  showDraftState();
  if (rebuildsForm) select(name);
  else drawDraft();
}

/**
 * Adds an input to the actor `name`, if that actor takes the input's kind of data.
 * @param {string} input
 * @param {string} name
 */
function connect(input, name) {
  const { takes } = portsOf(editor, name);
  const { gives } = portsOf(editor, actorOf(input));
  const inputs = editor.draft.inputsOf(name);
  if (!takes.includes(gives ?? "")) {
    const wanted = [...new Set(takes)].join(" and ") || "nothing";
    showMessage(`${name} takes ${wanted}, but ${input} gives ${gives ?? "nothing"}`, "bad");
  } else {
    editor.draft.setInputs(name, [...inputs, input]);
    showEdit(name);
  }
}

/** @type {(name: string, index: number) => void} */
function disconnect(name, index) {
  editor.draft.setInputs(name, editor.draft.inputsOf(name).toSpliced(index, 1));
  showEdit(name);
}

/** @param {string} name */
function remove(name) {
  const [input = ""] = editor.draft.inputsOf(name);
  editor.draft.removeActor(name);
  showEdit("");
  findPart(viewport.drawing, actorOf(input))?.focus({ preventScroll: true });
}

function addActor() {
  const engine = inputById("new-engine").value;
  const name = inputById("new-name").value.trim() || engine;
  if (!/^[\w-]{1,64}$/.test(name)) {
    showMessage("a name is up to 64 letters, digits, - and _", "bad");
  } else if (editor.draft.settingsOf(name)) {
    showMessage(`the name ${name} is taken`, "bad");
  } else {
    inputById("new-name").value = "";
    editor.draft.setActor(name, { engine });
    showEdit(name);
    const box = findPart(viewport.drawing, name);
    if (box) viewport.reveal(box);
  }
}

function undo() {
  const before = editor.draft.names;
  editor.draft.undo();
  const restored = editor.draft.names.find((name) => !before.includes(name));
  showEdit(restored);
  if (restored) findPart(viewport.drawing, restored)?.focus({ preventScroll: true });
}

/** Drops the edits. That can be undone, unless the running graph has changed since they were made. */
function revert() {
  const { draft, latest } = editor;
  if (draft.base.revision !== latest.running.revision) return replaceDraft(new Draft(latest.running));
  if (draft.hasEdits) draft.change(draft.base.graph);
  showEdit();
}

/**
 * Posts the draft. If the appliance refuses one of its settings, shows that setting.
 * @param {string} route
 * @param {{ graph: unknown }} body
 */
async function postDraft(route, body = { ...editor.draft.base, graph: editor.draft.graph }) {
  try {
    return await post(`page/graph/${route}`, body);
  } catch (error) {
    const [, name, key = ""] = String(error).match(/`actors\.([\w-]+)\.?([^.`]+)?[^`]*`:/) ?? [];
    if (name) select(name);
    markWrongField(key);
    throw error;
  }
}

/**
 * Asks whether these recorders are to stop. The page goes on updating meanwhile.
 * @param {string[]} recorders
 * @returns {Promise<boolean>}
 */
function confirmStopOf(recorders) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("recorder-question"));
  byId("removed-recorders").textContent = recorders.join(" and ");
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "stop"), { once: true });
  });
}

async function applyDraft() {
  const { draft } = editor;
  const sent = { revision: draft.base.revision, graph: draft.graph };
  const recorders = removedRecorders(editor);
  if (recorders.length > 0) {
    await postDraft("check", sent);
    if (!(await confirmStopOf(recorders))) return "Nothing was applied, and the recording goes on.";
  }
  applying += 1;
  try {
    const { message } = await postDraft("apply", sent);
    // Edits that were typed while the change was made stay in the draft.
    editor.draft = new Draft({ graph: sent.graph, revision: sent.revision + 1 }, editor.draft.graph);
    editor.draft.store();
    return message;
  } finally {
    applying -= 1;
    refresh();
  }
}

/** Makes the draft's edits again, in the graph that is running now. */
async function carryEditsOver() {
  const { draft } = editor;
  const edits = { base: draft.base.graph, graph: draft.graph };
  const { base, graph, conflicts } = await post("page/graph/merge", edits);
  replaceDraft(new Draft(base, graph));
  const done = "The draft is now the running graph with your edits. It has not been applied.";
  if (conflicts.length === 0) return done;
  throw new Error(`${done} It replaces what was set meanwhile in ${conflicts.join(", ")}.`);
}

async function validateDraft() {
  await postDraft("check");
  return "The graph is valid.";
}

async function downloadDraft() {
  download("graph.toml", await postDraft("toml"));
  return "Downloaded as graph.toml. Keep it beside its channel map.";
}

listenToDiagram(viewport, {
  select,
  connect,
  disconnect,
  remove,
  openForm: focusActorForm,
  prompt: (text) => (text ? showMessage(text, "warn") : showDraftState()),
});
byId("add").addEventListener("click", addActor);
byId("new-name").addEventListener("keydown", ({ key }) => key === "Enter" && addActor());
byId("actor").addEventListener("keydown", ({ key }) => {
  if (key === "Escape") findPart(viewport.drawing, selected)?.focus();
});
byId("graph-view").addEventListener("keydown", (event) => {
  const isInText = /** @type {Element} */ (event.target).matches("input, textarea");
  if (event.key === "z" && (event.ctrlKey || event.metaKey) && !isInText) {
    event.preventDefault();
    undo();
  }
});
byId("undo").addEventListener("click", undo);
byId("revert").addEventListener("click", revert);
byId("zoom-in").addEventListener("click", () => viewport.zoom(ZOOM_STEP));
byId("zoom-out").addEventListener("click", () => viewport.zoom(1 / ZOOM_STEP));
byId("zoom-fit").addEventListener("click", () => viewport.fit());
onClick("validate", validateDraft, "verdict");
onClick("apply", applyDraft, "verdict");
onClick("save", downloadDraft, "verdict");
onClick("carry-over", carryEditsOver, "verdict");

/**
 * Redraws the Graph tab. A draft follows any change to the running graph, unless it has edits that the
 * running graph lacks.
 * @param {Update} latest
 */
export async function showEditor(latest) {
  const { running } = latest;
  const isFirst = !editor;
  // Another revision may be that of another program, with other engines.
  const isSameRevision = editor?.latest.running.revision === running.revision;
  /** @type {Editor["catalogue"]} */
  const catalogue = isSameRevision ? editor.catalogue : await get("page/engines");
  editor = { latest, catalogue, draft: editor?.draft ?? Draft.stored() ?? new Draft(running) };
  const { engines } = catalogue;
  const nonSources = Object.keys(engines).filter((name) => engines[name].takes.length > 0);
  setOptions(inputById("new-engine"), nonSources);

  const { draft } = editor;
  // A status that was fetched just before the draft was applied has the revision before the draft's.
  const isCurrent = applying > 0 || [0, 1].includes(draft.base.revision - running.revision);
  if (!isCurrent && (!draft.hasEdits || isEqual(draft.graph, running.graph))) {
    editor.draft = new Draft(running);
    if (draft.hasEdits) editor.draft.store();
    select(selected);
  }
  if (isFirst) showEdit();
  else drawDraft();
}
