// Fills the page from a link or from a saved trace. Either can be undone.
import { Session } from "../../../runs/viewer/session.js";
import { ask } from "./connection.js";
import { config, find } from "./host.js";

export const isLink = (query) => /[?&](v|prompt|settings|infill|sides)=/.test(query);

export async function openLink(page) {
  const answer = await page.whileOpening(
    "Opening the link…",
    ask("link", { query: location.search }),
  );
  if (!answer) return;
  fill(page, answer.form, new Session(), "Opened the link.");
  // Or a reload would put the link in the place of what was done since.
  const kept = [...new URLSearchParams(location.search)].filter(([name]) => name.startsWith("__"));
  history.replaceState(null, "", kept.length ? `?${new URLSearchParams(kept)}` : location.pathname);
}

export async function openTrace(page, file) {
  const most = config.limits.trace_megabytes;
  if (file.size > most * 1e6) {
    return page.toast.show(`${file.name} is larger than ${most} MB; use "unmask replay".`);
  }
  const asking = base64Of(file).then((content) => ask("open", { name: file.name, content }));
  const answer = await page.whileOpening("Opening the trace…", asking);
  if (!answer) return;
  const session = new Session();
  for (const line of answer.feed.trim().split("\n")) session.take(JSON.parse(line));
  const { model, result } = session.runs[0].data;
  const elsewhere = model === config.model ? "" : ", which this server does not run";
  session.message = `A trace of ${model}${elsewhere}.`;

  // In a chat the question stays in the transcript. Elsewhere it goes back into the box.
  const { form } = answer;
  if (!config.chats || form.tab !== "generate") form.prompt = form.turns.pop()?.content;
  else if (result) form.turns.push({ role: "assistant", content: result.text });
  fill(page, form, session, `Opened ${file.name}.`);
}

function fill(page, form, session, message) {
  const tab = page.tabs[form.tab];
  const editing = form.tab === "edit";
  const replaced = editing ? ["instruction"] : ["prompt", "turns", "generate"];
  if (page.used) page.allowUndo(message, [...replaced, "system", "tab", form.tab]);
  find("system").value = form.system;
  if (editing) {
    tab.editor.setText(form.rewrite ?? { text: form.infill });
    find("instruction").value = form.prompt ?? "";
  } else {
    find("prompt").value = form.prompt ?? "";
    page.chat.turns = config.chats ? form.turns : [];
    if (config.chats) page.tabs.generate.session = new Session(); // it answered the other chat
  }
  Object.assign(tab, { session, sides: form.sides ?? tab.sides });
  if (form.fault) session.message = `${session.message} ${form.fault}`.trim();
  page.showTab(form.tab);
}

function base64Of(file) {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.addEventListener("loadend", () => resolve(reader.result?.split(",")[1] ?? ""));
    reader.readAsDataURL(file);
  });
}
