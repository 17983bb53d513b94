// The buttons that copy and save what is in view.
import { make } from "../../../runs/viewer/dom.js";
import { ask } from "./connection.js";
import { config, find } from "./host.js";

const COPIED_MS = 1200;

export class ShareMenu {
  constructor(page) {
    this.page = page;
    const actions = {
      copy: (node, kind) => copy(this.#shared[kind], node),
      save: (node, suffix) => this.#save(suffix, node),
      answer: (node, side) => copy(this.#run(side).data.result.text, node),
      edit: (_node, side) => page.sendToEditor(wholeText(this.#run(side))),
    };
    for (const [attribute, action] of Object.entries(actions)) {
      this.#each(attribute, (node, value) => {
        node.addEventListener("click", () => action(node, value));
      });
    }
    find("copy-text").addEventListener("click", ({ target }) => {
      copy(page.tabs.edit.editor.text, target);
    });
  }

  #each(attribute, action) {
    for (const node of find("keep").querySelectorAll(`[data-${attribute}]`)) {
      action(node, node.dataset[attribute]);
    }
  }

  #run(side) {
    return this.page.tab.session.shown.at(Number(side));
  }

  // A link, Python and a command make the original runs, so they are not offered for a branch.
  get #shared() {
    const { shared, branch } = this.page.tab.session;
    const address = config.address ?? location.origin + location.pathname;
    return branch === null ? { ...shared, link: shared.query && `${address}?${shared.query}` } : {};
  }

  draw() {
    find("keep").hidden = !this.page.tab.session.runs.length;
    this.#each("copy", (node, kind) => {
      node.hidden = !this.#shared[kind];
    });
    for (const attribute of ["answer", "edit"]) {
      this.#each(attribute, (node, side) => {
        node.hidden = !this.#run(side)?.data.result;
      });
    }
  }

  // A trace and a replay hold every branch. An animation shows what is in view.
  async #save(suffix, pressed) {
    const { session } = this.page.tab;
    const runs = [".json", ".html"].includes(suffix)
      ? session.runs.map((run) => run.data)
      : session.shown.map((run) => {
          const label = session.runs.length > 1 ? session.nameOf(run) : run.data.label;
          return { ...run.data, label, parent: null };
        });
    let content = traceOf(runs);
    if (suffix !== ".json") {
      pressed.disabled = true;
      const answer = await ask("export", { trace: content, suffix });
      pressed.disabled = false;
      if (answer.error) return this.page.toast.show(answer.error);
      content = Uint8Array.from(atob(answer.content), (character) => character.charCodeAt(0));
    }
    download(content, `unmask-${runs[0].settings.seed}${suffix}`);
  }
}

// A model that does not chat continues its prompt, so that belongs to the text.
const wholeText = (run) => run.lead + run.data.result.text;

// A seed is text in the page, since JavaScript would round a large one. In a trace it is a number.
function traceOf(runs) {
  const mark = crypto.getRandomValues(new Uint32Array(4)).join("_");
  const marked = runs.map((run) => {
    return { ...run, settings: { ...run.settings, seed: `${mark}:${run.settings.seed}` } };
  });
  const text = JSON.stringify({ ...config.traceStamp, runs: marked });
  return text.replace(new RegExp(`"${mark}:(-?\\d+)"`, "g"), "$1");
}

function download(content, name) {
  const href = URL.createObjectURL(new Blob([content]));
  Object.assign(make("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function copy(text, pressed) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // Without HTTPS, or inside a frame, only the older command is allowed.
    const box = document.body.appendChild(make("textarea", "", text));
    box.style.position = "fixed";
    box.select();
    document.execCommand("copy");
    box.remove();
    pressed.focus();
  }
  pressed.classList.add("um-copied");
  setTimeout(() => pressed.classList.remove("um-copied"), COPIED_MS);
}
