// Lets a test script run hw-sim. The test that starts the script gives its command in emulator.json.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";

const { program, target } = JSON.parse(readFileSync("emulator.json", "utf8"));

let running;
process.on("exit", () => running?.kill());

/** Ends the emulator's run, if there is one. */
export async function stopEmulator() {
  running?.ref();
  if (running?.kill()) await once(running, "exit");
}

/** Begins a new run, with these flags. */
export async function emulate(flags) {
  await stopEmulator();
  running = spawn(program, ["--to", target, "--seconds", "170", ...flags.split(" ")], { stdio: "ignore" });
  // The script may end while the emulator is still sending.
  running.unref();
}
