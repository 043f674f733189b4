// Tests the judgement of dead and hot channels, on configs/desy.toml and then on made-up counts.

import assert from "node:assert/strict";

import { emulate } from "./emulator.js";
import { page, testPage, waitForText } from "./harness.js";

const DESY = "--scenario desy";

/**
 * Runs in the page. Judges many detectors of `side` by `side` channels with Poisson counts around `mean`, in
 * which the first `dead` channels have no hits and the last `hot` have 1,000 times the mean. Returns how many
 * were judged, and how many times a channel was named rightly and wrongly.
 */
async function judgeRandomDetectors({ side, mean, dead = 0, hot = 0 }) {
  const { judgeDetector } = await import("./channel-faults.js");
  const { layOutDetectors } = await import("./detector-layout.js");
  let seed = 1;
  const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
  const poisson = (expected) => {
    let count = 0;
    for (let time = -Math.log(random()); time < expected; time -= Math.log(random())) count++;
    return count;
  };
  const channels = Array.from({ length: side * side }, (_, index) => {
    const place = { x: index % side, y: Math.floor(index / side) };
    return { roc: 1, slot: index >> 4, channel: index & 15, ...place, index };
  });
  const [detector] = layOutDetectors(channels);
  const isHot = ({ index }) => index >= channels.length - hot;
  const isDead = ({ index }) => index < dead;
  const result = { judged: 0, right: 0, wrong: 0 };
  for (let trial = 0; trial < 100; trial++) {
    const hits = (one) => (isHot(one) ? 1000 * Math.max(1, mean) : poisson(isDead(one) ? 0 : mean));
    const spectra = channels.map((one) => [`1-${one.slot}-${one.channel}`, { recent: [hits(one)] }]);
    const found = judgeDetector(detector, { recent_seconds: [5], spectra: Object.fromEntries(spectra) });
    result.judged += found.hasEnoughHits;
    for (const isRight of [...found.dead.map(isDead), ...found.hot.map(isHot)]) {
      result[isRight ? "right" : "wrong"]++;
    }
  }
  return result;
}

await testPage(async () => {
  const firstRows = Array.from({ length: 15 }, (_, channel) => `--channel 3:${channel}:dead`).join(" ");
  await emulate(`${DESY} --beam-hz 0 --noise-hz 500 ${firstRows} --channel 4:2:noise_hz=20000`);
  await waitForText(
    "#faults",
    /^dead: A1 \(1-3-0\), (\w\d \(1-3-\d+\), ){13}C5 \(1-3-14\)hot: D4 \(1-4-2\)un/,
  );
  // With no beam, the chosen histogram of events is empty.
  await waitForText("#map-caption", "rate in all-hits");
  await waitForText("#map [data-address='1-4-2']", /(19|20)\.\d\skHz/);

  // With little noise, the corners have a hundredth of the hits of the middle.
  await emulate(`${DESY} --noise-hz 1`);
  await waitForText("#faults", /^dead: nonehot: noneunmapped/);

  await emulate(`${DESY} --beam-hz 0 --muon-hz 0 --noise-hz 0.05`);
  await waitForText(
    "#faults",
    /^dead: too few hits to judgehot: too few hits to judge.*none in \d+ of its 25/,
  );

  await emulate(`${DESY} --noise-hz 50 --beam-at 0,0 --channel 4:8:noise_hz=5000`);
  await waitForText("#faults", /^dead: nonehot: E5 \(1-4-8\)unmapped.*as from a beam: A1/);

  const judge = (detector) => page.evaluate(judgeRandomDetectors, detector);
  for (const mean of [0.01, 0.3, 3, 30, 60, 100]) {
    for (const faults of [{}, { hot: 1 }, { dead: 20 }]) {
      const { wrong, judged } = await judge({ side: 5, mean, ...faults });
      assert.ok(wrong === 0 && (mean > 3 || judged === 0), JSON.stringify({ mean, faults, wrong, judged }));
    }
  }
  assert.deepEqual(await judge({ side: 5, mean: 3, hot: 1 }), { judged: 0, right: 100, wrong: 0 });
  assert.deepEqual(await judge({ side: 5, mean: 300, dead: 20 }), { judged: 100, right: 2000, wrong: 0 });
  // These nine are a whole module, so they are not taken for a beam's patch.
  assert.deepEqual(await judge({ side: 5, mean: 300, hot: 9 }), { judged: 100, right: 900, wrong: 0 });
  const large = await judge({ side: 30, mean: 150, dead: 800, hot: 1 });
  assert.deepEqual(large, { judged: 100, right: 80_100, wrong: 0 });
});
