// The optional sound, which repeats until the alarms are seen.

import { byId, inputById } from "./dom.js";

/** An alarm gives a high tone often, and a warning gives a low one seldom. */
const TONES = { bad: { hz: 880, periodMs: 1500 }, warn: { hz: 440, periodMs: 15_000 } };
const TONE_SECONDS = 0.4;

const choice = inputById("sound");
/** @type {AudioContext | undefined} */
let audio;
let lastToneTime = -Infinity;

/** @param {number} hz */
function playTone(hz) {
  if (!audio) return;
  const tone = new OscillatorNode(audio, { type: "triangle", frequency: hz });
  tone.connect(audio.destination);
  tone.start();
  tone.stop(audio.currentTime + TONE_SECONDS);
  lastToneTime = performance.now();
}

/** A browser lets a page make a sound only once someone has clicked or typed in it. */
function enableAudio() {
  if (choice.checked && navigator.userActivation.hasBeenActive) audio ??= new AudioContext();
  const isBlocked = choice.checked && !audio;
  const label = isBlocked ? "Sound: click the page to allow it" : "Sound";
  Object.assign(byId("sound-label"), { textContent: label, className: isBlocked ? "warn" : "" });
}

choice.checked = localStorage.getItem("sound") === "true";
choice.addEventListener("change", () => {
  localStorage.setItem("sound", String(choice.checked));
  enableAudio();
  if (choice.checked) playTone(TONES.warn.hz);
});

/** @param {"warn" | "bad" | undefined} severity That of the worst unseen alarm, if there is one. */
export function sound(severity) {
  enableAudio();
  if (!choice.checked || !severity) return;
  if (performance.now() - lastToneTime >= TONES[severity].periodMs) playTone(TONES[severity].hz);
}
