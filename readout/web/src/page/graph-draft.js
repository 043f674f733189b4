// The draft: the graph as the user has edited it. It is kept in the browser's storage until it is applied or
// reverted, so that it outlasts a reload of the page.

/** @import { Graph, Settings } from "./api.js" */
/** @typedef {{ graph: Graph, revision: number }} Base The running graph from which a draft was made. */

const STORAGE_KEY = "graph-draft";
const STORAGE_VERSION = 1;
const MAX_UNDO_STEPS = 100;

/**
 * Whether two values are equal, whatever the order of their keys.
 * @param {any} a
 * @param {any} b
 * @returns {boolean}
 */
export function isEqual(a, b) {
  if (!(a instanceof Object && b instanceof Object)) return a === b;
  const keys = Object.keys(a);
  const hasSameShape = Array.isArray(a) === Array.isArray(b) && keys.length === Object.keys(b).length;
  return hasSameShape && keys.every((key) => isEqual(a[key], b[key]));
}

/**
 * Looks up a name that a user has chosen, which may be one that every object has, such as `constructor`.
 * @template T
 * @param {Record<string, T>} table
 * @param {string} name
 */
export const lookUp = (table, name) => (Object.hasOwn(table, name) ? table[name] : undefined);

/** @param {string} input An actor's input, as ACTOR or ACTOR:STATE. */
export const actorOf = (input) => input.split(":")[0];

export class Draft {
  /** @type {Graph[]} */
  #undoSteps = [];
  /** What the last edit changed. Typing on in one field adds no step to undo. */
  #lastField = "";

  /**
   * @param {Base} base
   * @param {Graph} graph
   */
  constructor({ graph: baseGraph, revision }, graph = baseGraph) {
    this.base = { graph: baseGraph, revision };
    this.graph = graph;
  }

  /** Returns the draft that an earlier visit to the page has left, if there is one. */
  static stored() {
    try {
      const { version, base, graph } = JSON.parse(localStorage.getItem(STORAGE_KEY) ?? "");
      return version === STORAGE_VERSION && graph.actors ? new Draft(base, graph) : undefined;
    } catch {
      return undefined;
    }
  }

  get hasEdits() {
    return !isEqual(this.graph, this.base.graph);
  }

  get canUndo() {
    return this.#undoSteps.length > 0;
  }

  get names() {
    return Object.keys(this.graph.actors);
  }

  /** Stores the draft if it has edits. If the browser allows no storage, the draft lasts until a reload. */
  store() {
    try {
      const stored = { version: STORAGE_VERSION, base: this.base, graph: this.graph };
      if (this.hasEdits) localStorage.setItem(STORAGE_KEY, JSON.stringify(stored));
      else localStorage.removeItem(STORAGE_KEY);
    } catch (error) {
      console.warn(error);
    }
  }

  /**
   * @param {Graph} graph
   * @param {string} field Names the text field that was typed in, if one was.
   */
  change(graph, field = "") {
    if (!field || field !== this.#lastField) {
      this.#undoSteps = [...this.#undoSteps, this.graph].slice(-MAX_UNDO_STEPS);
    }
    this.#lastField = field;
    this.graph = graph;
    this.store();
  }

  undo() {
    this.graph = this.#undoSteps.pop() ?? this.graph;
    this.#lastField = "";
    this.store();
  }

  /** @type {(name: string) => Settings | undefined} */
  settingsOf = (name) => lookUp(this.graph.actors, name);

  /** @type {(name: string) => string[]} */
  inputsOf = (name) => [this.settingsOf(name)?.inputs ?? []].flat();

  /**
   * @param {string} name
   * @param {Settings} settings
   * @param {boolean} isTyping
   */
  setActor(name, settings, isTyping = false) {
    const before = this.settingsOf(name) ?? {};
    const key = Object.keys({ ...before, ...settings }).find((key) => !isEqual(before[key], settings[key]));
    const actors = { ...this.graph.actors, [name]: settings };
    this.change({ ...this.graph, actors }, isTyping ? `${name}.${key}` : "");
  }

  /**
   * @param {string} name
   * @param {string[]} inputs
   */
  setInputs(name, inputs) {
    this.setActor(name, { ...this.settingsOf(name), inputs });
  }

  /**
   * Removes an actor, with the arcs that start at it.
   * @param {string} removed
   */
  removeActor(removed) {
    const kept = Object.entries(this.graph.actors).filter(([name]) => name !== removed);
    const actors = kept.map(([name, settings]) => {
      const inputs = this.inputsOf(name).filter((input) => actorOf(input) !== removed);
      return [name, inputs.length < this.inputsOf(name).length ? { ...settings, inputs } : settings];
    });
    this.change({ ...this.graph, actors: Object.fromEntries(actors) });
  }
}
