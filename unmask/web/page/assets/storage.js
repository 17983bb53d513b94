// Keeps the page's state through a reload, for as long as the browser's tab is open.
import { Session } from "../../../runs/viewer/session.js";

const KEY = "unmask-page-3";

export function store(state) {
  const message = "The last result was too large to keep through the reload.";
  const lost = Object.assign(new Session(), { message });
  const withoutRuns = (_key, value) => (value?.runs?.length ? lost : value);
  for (const replacer of [undefined, withoutRuns]) {
    try {
      return sessionStorage.setItem(KEY, JSON.stringify(state, replacer));
    } catch {
      // The storage is full, or the page is in a frame that is denied it.
    }
  }
}

export function stored() {
  try {
    return JSON.parse(sessionStorage.getItem(KEY));
  } catch {
    return null;
  }
}
