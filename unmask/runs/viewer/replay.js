// Starts a saved replay, whose events are inside its HTML file.
import { make } from "./dom.js";
import { Viewer } from "./viewer.js";

const lines = document.querySelector("script[type]").textContent.trim().split("\n");
const viewer = new Viewer(document.querySelector(".um"));
for (const line of lines) viewer.session.take(JSON.parse(line));

const { model, chats, messages } = viewer.session.runs[0].data;
const turns = chats ? messages.map(({ role, content }) => `\n${role}: ${content}`) : [];
document.querySelector("header").append(make("b", "", "unmask"), ` · ${model}`, ...turns);
const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
document.documentElement.classList.toggle("dark", prefersDark);
if (viewer.session.lastStep) viewer.play();
else viewer.draw();
