// The page's one run, and its other calls to the server.

const QUIET_MS = 3000; // without news of a run, after which the server is asked if it is there
const LOST = "The server does not answer. Check your connection, and try again.";
const FULL = "The server is full or did not answer. Try again in a moment.";

export async function ask(what, more = {}) {
  try {
    return (await window.unmask.server.call({ do: what, ...more })) ?? { error: LOST };
  } catch {
    return { error: LOST };
  }
}

export class Connection {
  // The server ends a run when it hears a higher number from its page, in whatever order.
  page = crypto.getRandomValues(new Uint32Array(4)).join("-");
  number = 0;
  active = false;

  constructor(onEvent) {
    this.onEvent = onEvent;
    window.unmask.read = (text) => this.#read(text);
    window.unmask.failed = () => this.#fail(FULL);
  }

  start(asked) {
    this.stop(); // which does not wait in the queue
    Object.assign(this, { number: this.number + 1, active: true, taken: 0 });
    window.unmask.request = JSON.stringify({ ...asked, page: this.page, number: this.number });
    window.unmask.trigger("submit");
    this.#watch();
  }

  stop() {
    if (this.active) ask("stop", { page: this.page, number: ++this.number });
    this.active = false;
  }

  // The feed only grows, and its first line names its run.
  #read(text) {
    const opening = `{"kind":"open","number":${this.number}}\n`;
    if (!this.active || !text.startsWith(opening)) return;
    const lines = text.slice(this.taken || opening.length).split("\n");
    this.taken = Math.max(this.taken, text.length);
    this.#watch();
    for (const line of lines.filter(Boolean)) {
      const event = JSON.parse(line);
      if (event.kind === "close") this.active = false;
      this.onEvent(event);
    }
  }

  #fail(error) {
    if (!this.active) return;
    this.stop();
    this.onEvent({ kind: "close", error });
  }

  #watch() {
    clearTimeout(this.timer);
    const { number } = this;
    this.timer = setTimeout(async () => {
      if (!this.active) return;
      const silence = new Promise((resolve) => setTimeout(resolve, 10 * QUIET_MS, { error: LOST }));
      const { error } = await Promise.race([ask("stop", { page: this.page, number: 0 }), silence]);
      if (number !== this.number) return;
      if (error) this.#fail(error);
      else this.#watch();
    }, QUIET_MS);
  }
}
