// What every tab has of its own: settings, an output format and a result.
import { Session } from "../../../runs/viewer/session.js";
import { freeText } from "./format.js";
import { config } from "./host.js";
import { defaultSide } from "./presets.js";

export class Tab {
  session = new Session();
  sides = [defaultSide()];
  format = freeText();
  emptyText = "The answer starts as masks, and fills in here.";
  hint = ""; // what to look for in a comparison

  constructor(page) {
    this.page = page;
  }

  // Called with each event of this tab's run, after the session has taken it.
  take(_event) {}

  // Called when this tab's run is stopped.
  stopped() {}

  // The text with holes that the settings are for.
  get infill() {
    return null;
  }

  // Those of the chat's turns that are shown above the canvas.
  get turnsInView() {
    return [];
  }

  toJSON() {
    const { session, sides, format, hint } = this;
    return { session, sides, format, hint };
  }

  restore({ session, sides, format, hint }) {
    Object.assign(this, { session: Session.from(session), format, hint });
    // The server may have been started again with another model.
    if (sides.every(({ preset }) => preset in config.presets)) this.sides = sides;
  }

  // Takes over the settings of a link or a trace.
  fill({ sides, format, hint }) {
    Object.assign(this, { sides: sides ?? this.sides, hint });
    this.format.kind = format?.kind ?? "";
    if (format) this.format.texts[format.kind] = format.text;
  }
}
