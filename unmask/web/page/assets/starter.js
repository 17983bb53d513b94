// Every control starts and stops runs through here, so a new run first cancels the last one.
const SETTLE_MS = 120; // for Gradio to store the values that a click has just set
const tell = (what) => window.dispatchEvent(new CustomEvent("unmask-control", { detail: what }));
let pending;

function cancel() {
  clearTimeout(pending);
  trigger("stop");
}

window.unmask = {
  run() {
    cancel();
    tell("waiting");
    pending = setTimeout(() => trigger("submit"), SETTLE_MS);
  },
  stop() {
    cancel();
    tell("stopped");
  },
  clear() {
    cancel();
    tell("cleared");
  },
};
