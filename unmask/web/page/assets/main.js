// Starts the page, and connects its buttons and keys.
import { make } from "../../../runs/viewer/dom.js";
import { counted } from "../../../runs/viewer/words.js";
import { config, find } from "./host.js";
import { Page } from "./page.js";
import { isLink, openLink, openTrace } from "./saved-runs.js";
import { store, stored } from "./storage.js";

function describeServer() {
  find("model").append("Running ", make("b", "", config.model), `. ${config.role}`);
  find("loaded").append(...config.about.map((line) => make("p", "", line)));
  find("notices").append(...config.notices.map((notice) => make("li", "", notice)));
  find("notice-link").hidden = !config.notices.length;
  find("notice-link").textContent = counted(config.notices.length, "notice");
  find("app").dataset.chats = config.chats;
  find("prompt").placeholder = config.chats ? "Your message" : "Text to continue";
  find("prompt").value = config.examples[0];
}

// The viewer is also used alone, in a replay. The page adds its own parts to it.
function extendViewer({ viewer, steering }) {
  viewer.part("pane").prepend(find("chat"));
  viewer.part("verdict").after(find("hint"));
  viewer.part("branching").append(find("continue"));
  viewer.part("inspector").append(find("steering"));
  viewer.inspector.steering = steering;
}

function connectButtons(page) {
  const actions = {
    go: () => page.tab.generate(),
    stop: () => page.stop(),
    "edit-stop": () => page.stop(),
    redo: () => page.tabs.generate.redo(),
    clear: () => page.tabs.generate.newChat(),
    continue: () => page.steering.continue(page.tab.session.shown.at(-1)),
    open: () => find("file").click(),
    "notice-link": () => find("notices").scrollIntoView(),
  };
  for (const [id, action] of Object.entries(actions)) find(id).addEventListener("click", action);
  for (const tab of find("tabs").children) {
    tab.addEventListener("click", () => page.showTab(tab.dataset.tab));
  }
  find("system").addEventListener("input", () => page.draw());
  find("unfold").addEventListener("change", () => page.draw());
  find("file").addEventListener("change", async ({ target }) => {
    if (target.files.length) await openTrace(page, target.files[0]);
    target.value = "";
  });
}

function connectKeys(page) {
  find("tabs").addEventListener("keydown", ({ key, target }) => {
    const next = {
      ArrowLeft: target.previousElementSibling,
      ArrowRight: target.nextElementSibling,
    }[key];
    next?.focus();
    next?.click();
  });
  find("app").addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    if (!event.target.matches("#um-prompt, #um-instruction, #um-settings [type=text]")) return;
    event.preventDefault();
    page.tab.generate();
  });
}

// The first half of a double click may close a popover. The second must not hit what lay under it.
function ignoreStrayClicks() {
  let first = null;
  const guard = (event) => {
    const pressed = event.target.closest("button");
    if (event.detail < 2) first = pressed;
    else if (pressed && pressed !== first) event.stopPropagation();
  };
  find("app").addEventListener("click", guard, true);
}

async function main() {
  describeServer();
  const page = new Page();
  extendViewer(page);
  connectButtons(page);
  connectKeys(page);
  ignoreStrayClicks();
  page.showTab("generate");

  const earlier = stored();
  if (earlier) page.restore(earlier);
  // A Space keeps the link in its own address, and hands it to this frame again at each reload.
  const link = location.search;
  const followed = config.address && earlier?.link === link;
  window.addEventListener("pagehide", () => {
    page.stop("This run ended when the page was reloaded or left.");
    store({ ...page.state(), link });
  });
  page.used = Boolean(earlier);
  find("app").addEventListener("input", () => {
    page.used = true;
  });
  find("app").inert = false; // until now, what was typed would have been replaced
  if (isLink(link) && !followed) await openLink(page);
  find("app").dataset.ready = true;
}

main();
