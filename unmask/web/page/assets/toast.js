// A message about the page as a whole, perhaps with a way back. It floats, and so moves nothing.
import { find } from "./host.js";

export class Toast {
  constructor() {
    find("toast-close").addEventListener("click", () => this.hide());
    find("toast-undo").addEventListener("click", () => this.undo());
  }

  show(message, undo = null) {
    this.undo = undo;
    find("toast").hidden = false;
    find("toast-text").textContent = message;
    find("toast-undo").hidden = !undo;
  }

  hide() {
    find("toast").hidden = true;
  }
}
