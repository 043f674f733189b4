// The running graph as an editor. Edits go into a draft, which the appliance validates or takes up whole.

import { get, onClick, post } from "./api.js";
import { drawDiagram, handleDiagram } from "./diagram.js";
import { byId, control, download, html, offer, scaled, show } from "./dom.js";
import { chooser, labelled, removable, table } from "./form.js";

/** @import { Graph, Moment, Ports, Settings } from "./api.js" */
/** @import { Schema } from "./form.js" */

const HINT = "Click an actor to set it. Drag from its dot to another actor to connect them. Nothing changes until you apply.";

/** @type {{ engines: Record<string, Ports & { schema: Schema }>, common: Schema }} */
let catalogue;
/** @type {Moment} */
let moment;
/** The graph that the draft was made from. @type {{ graph: Graph, revision: number }} */
let base;
/** @type {Graph} */
let draft;
let chosen = "";

const same = (/** @type {unknown} */ a, /** @type {unknown} */ b) => JSON.stringify(a) === JSON.stringify(b);
const inputsOf = (/** @type {string} */ name) => /** @type {string[]} */ ([draft.actors[name].inputs ?? []].flat());
const actorOf = (/** @type {string} */ input) => input.split(":")[0];
const tell = (/** @type {string} */ textContent, className = "") => Object.assign(byId("verdict"), { textContent, className });
const proposal = () => ({ graph: draft, revision: base.revision });

/** A program's ports are in its settings, so the running actor knows best. @param {string} name @returns {Ports} */
function portsOf(name) {
  const { engine } = draft.actors[name];
  return (moment.status.graph[name]?.engine === engine && moment.layout.actors[name]) || catalogue.engines[engine];
}

/** The actor's output, and then its events in each state. @param {string} name */
function outputsOf(name) {
  const classes = (draft.actors[name].classes ?? []).flatMap((/** @type {Settings} */ { state }) => state ?? []);
  const states = new Set([...classes, ...(moment.layout.actors[name]?.states ?? [])]);
  return [name, ...[...states].map((state) => `${name}:${state}`)];
}

function revert() {
  base = moment.layout;
  draft = structuredClone(base.graph);
  choose(chosen);
}

/** @param {string} name @param {Settings | undefined} settings None removes it. @param {boolean} isReshaped */
function edit(name, settings, isReshaped = true) {
  const actors = Object.entries({ ...draft.actors, [name]: settings }).flatMap(([key, own]) => (own ? [[key, own]] : []));
  draft = { ...draft, actors: Object.fromEntries(actors) };
  tell(same(draft, base.graph) ? HINT : "There are changes that have not been applied.", same(draft, base.graph) ? "" : "warn");
  if (isReshaped) choose(chosen);
  else draw();
}

/** @param {string} name @param {string[]} inputs */
const rewire = (name, inputs) => edit(name, { ...draft.actors[name], inputs });

/** @param {string} input @param {string} name */
function connect(input, name) {
  const [{ takes }, { gives }] = [portsOf(name), portsOf(actorOf(input))];
  if (!takes.includes(gives ?? "")) return void tell(`${name} takes ${takes.join(" and ") || "nothing"}, but ${input} gives ${gives}`, "bad");
  chosen = name;
  rewire(name, [...inputsOf(name), input]);
}

/** @param {string} name */
function remove(name) {
  for (const other of Object.keys(draft.actors)) {
    const inputs = inputsOf(other).filter((input) => actorOf(input) !== name);
    if (inputs.length < inputsOf(other).length) rewire(other, inputs);
  }
  edit(name, undefined);
}

/** @param {string} name */
function inputsField(name) {
  const [inputs, { takes }] = [inputsOf(name), portsOf(name)];
  const givers = Object.keys(draft.actors).filter((other) => other !== name && takes.includes(portsOf(other).gives ?? ""));
  const present = inputs.map((input, index) => removable(html("output", {}, input), () => rewire(name, inputs.toSpliced(index, 1))));
  const adder = chooser("Connect an input", givers.flatMap(outputsOf).filter((input) => !inputs.includes(input)), (input) => connect(input, name));
  return labelled("inputs", `It takes ${takes.join(" and ")}.`, html("div", { class: "group" }, ...present, adder));
}

/** @param {string} name */
function choose(name) {
  chosen = Object.hasOwn(draft.actors, name) ? name : "";
  draw();
  if (!chosen) return void show(byId("actor"), [html("small", {}, "No actor is chosen.")]);
  const settings = draft.actors[name];
  const { schema } = catalogue.engines[settings.engine];
  const common = Object.entries(catalogue.common.properties).filter(([key]) => key !== "engine" && key !== "inputs");
  const all = { properties: { ...schema.properties, ...Object.fromEntries(common) }, $defs: { ...schema.$defs, ...catalogue.common.$defs } };
  const isSource = portsOf(name).takes.length === 0;
  show(byId("actor"), [
    html("h2", {}, `${name} · ${settings.engine}`, html("button", { class: "halt", click: () => remove(name) }, "Remove actor")),
    html("small", {}, (schema.description ?? "").replaceAll("`", "")),
    isSource ? html("p", { class: "warn" }, "A source cannot change while the graph runs.") : inputsField(name),
    table(all, all, settings, (own, isReshaped = false) => edit(name, own, isReshaped)),
  ]);
}

/** @param {string} name @param {string} input */
function arc(name, input) {
  const find = (/** @type {Moment["status"]} */ status) => status.graph[name]?.inputs.find(({ from }) => from === input);
  const [meter, [from, state]] = [find(moment.status), input.split(":")];
  if (!meter) return { from, lines: [state ?? "new"], isCrowded: false };
  const flow = `${scaled(moment.rate((status) => find(status)?.items), "").trim()} ${state ?? moment.layout.actors[from]?.gives}/s`;
  return { from, lines: [flow, `queue ${meter.waiting} of ${meter.capacity}`], isCrowded: 2 * meter.waiting > meter.capacity };
}

function draw() {
  drawDiagram(byId("diagram"), Object.entries(draft.actors).map(([name, settings]) => {
    const isDown = moment.status.graph[name]?.down > 0;
    const classes = [name === chosen && "chosen", isDown && "down", !same(settings, base.graph.actors[name]) && "edited"];
    return {
      name,
      engine: `${settings.engine}${settings.replicas > 1 ? ` × ${settings.replicas}` : ""}${isDown ? " · DOWN" : ""}`,
      classes: classes.filter(Boolean).join(" "),
      gives: portsOf(name).gives !== null,
      arcs: inputsOf(name).map((input) => arc(name, input)),
    };
  }));
}

handleDiagram(byId("diagram"), choose, connect);
byId("add").addEventListener("click", () => {
  const engine = control("new-engine").value;
  const name = control("new-name").value.trim() || engine;
  if (!/^[\w-]{1,64}$/.test(name)) return void tell("a name is up to 64 letters, digits, - and _", "bad");
  if (name in draft.actors) return void tell(`the name ${name} is taken`, "bad");
  [chosen, control("new-name").value] = [name, ""];
  edit(name, { engine });
});
byId("revert").addEventListener("click", () => {
  revert();
  tell(HINT);
});
onClick("validate", () => post("page/graph/check", proposal()).then(() => "The graph is valid."), "verdict");
onClick("apply", async () => {
  const sent = proposal();
  const { message } = await post("page/graph/apply", sent);
  base = { graph: sent.graph, revision: sent.revision + 1 };
  dispatchEvent(new Event("refresh"));
  return message;
}, "verdict");
onClick("save", async () => {
  download("graph.toml", await post("page/graph/toml", proposal()));
  return "Saved as graph.toml. Keep it beside its channel map.";
}, "verdict");

/** @param {Moment} now */
export async function showEditor(now) {
  catalogue ??= await get("page/engines");
  const engines = Object.entries(catalogue.engines).filter(([, { takes }]) => takes.length > 0);
  offer(control("new-engine"), engines.map(([name]) => [name, name]));
  moment = now;
  if (!draft) tell(HINT);
  if (!draft || (same(draft, base.graph) && now.layout.revision !== base.revision)) revert();
  else draw();
}
