// A worker that sends the page a message each second. A browser slows the timers of a hidden page to one a
// minute, which would delay its alarms, but it does not slow those of a worker.

const POLL_PERIOD_MS = 1000;

setInterval(() => postMessage(null), POLL_PERIOD_MS);
