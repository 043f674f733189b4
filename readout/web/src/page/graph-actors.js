// What is known of the actors in a draft, from the running graph and from the list of engines.

import { formatQuantity } from "./format.js";
import { actorOf, isEqual, lookUp } from "./graph-draft.js";

/** @import { Ports, Settings, Status, Update } from "./api.js" */
/** @import { Arc, Box } from "./graph-diagram.js" */
/** @import { Draft } from "./graph-draft.js" */
/** @import { Schema } from "./schema-form.js" */
/**
 * Each engine's input and output types and the schema of its settings, and the schema of the keys that every
 * actor has.
 * @typedef {{ engines: Record<string, Ports & { schema: Schema }>, common: Schema }} Catalogue
 */
/** @typedef {{ draft: Draft, latest: Update, catalogue: Catalogue }} Editor */

/**
 * Returns the input and output types of an actor in the draft. They are taken from the running actor if it
 * has the same engine, since the types of a user's program depend on its settings.
 * @param {Editor} editor
 * @param {string} name
 * @returns {Ports}
 */
export function portsOf({ draft, latest: { running }, catalogue }, name) {
  const engine = draft.settingsOf(name)?.engine;
  const isRunning = lookUp(running.graph.actors, name)?.engine === engine;
  return (isRunning ? running.actors[name] : catalogue.engines[engine]) ?? { takes: [], gives: null };
}

/**
 * Returns the names by which other actors can take this actor as an input: ACTOR, and then ACTOR:STATE for
 * each state, trigger line or detector that it gives.
 * @param {Editor} editor
 * @param {string} name
 */
export function outputsOf({ draft, latest }, name) {
  const { engine, classes, lines } = draft.settingsOf(name) ?? {};
  /** @type {(items: unknown, key: string) => string[]} */
  const namesIn = (items, key) => [items ?? []].flat().flatMap((item) => Object(item)[key] ?? []);
  const states = new Set([
    ...namesIn(classes, "state"),
    ...(engine === "trigger" ? namesIn(lines, "name") : []),
    ...(lookUp(latest.running.actors, name)?.states ?? []),
  ]);
  return [name, ...[...states].map((state) => `${name}:${state}`)];
}

/**
 * Returns the running recorders that the draft does not have.
 * @param {Editor} editor
 */
export function removedRecorders({ draft, latest: { running } }) {
  /** @type {(name: string) => boolean} */
  const isRemoved = (name) => draft.settingsOf(name)?.engine !== running.graph.actors[name].engine;
  return Object.keys(running.actors).filter((name) => running.actors[name].is_recorder && isRemoved(name));
}

/**
 * Describes the arc from `input` into the actor `name`, with its rate and its queue if it is running.
 * @param {Update} latest
 * @param {string} name
 * @param {string} input
 * @returns {Arc}
 */
function describeArc(latest, name, input) {
  /** @param {Status} status */
  const findArc = (status) => lookUp(status.graph, name)?.inputs.find(({ from }) => from === input);
  const arc = findArc(latest.status);
  const from = actorOf(input);
  const state = input.split(":")[1];
  if (!arc) return { input, from, lines: [state ?? "new"], isCrowded: false };
  const rate = latest.rate((status) => findArc(status)?.items);
  const flow = `${formatQuantity(rate, "").trim()} ${state ?? latest.running.actors[from]?.gives}/s`;
  const lines = [flow, `queue ${arc.waiting} of ${arc.capacity}`];
  return { input, from, lines, isCrowded: 2 * arc.waiting > arc.capacity };
}

/**
 * @param {Editor} editor
 * @param {string} name
 * @returns {Box}
 */
export function describeBox(editor, name) {
  const { draft, latest } = editor;
  const settings = /** @type {Settings} */ (draft.settingsOf(name));
  const isDown = Number(lookUp(latest.status.graph, name)?.down) > 0;
  const isEdited = !isEqual(settings, lookUp(draft.base.graph.actors, name));
  const replicas = settings.replicas > 1 ? ` × ${settings.replicas}` : "";
  return {
    name,
    engine: `${isDown ? "DOWN · " : ""}${settings.engine}${replicas}`,
    classes: [isDown && "down", isEdited && "edited"].filter(Boolean).join(" "),
    hasOutput: portsOf(editor, name).gives !== null,
    arcs: draft.inputsOf(name).map((input) => describeArc(latest, name, input)),
  };
}
