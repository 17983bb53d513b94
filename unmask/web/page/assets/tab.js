// What every tab has of its own: settings and a result.
import { Session } from "../../../runs/viewer/session.js";
import { config } from "./host.js";

export class Tab {
  session = new Session();
  // A side is a preset and the edits to it, as typed. The schema is ready for when JSON is chosen.
  sides = [{ preset: config.defaultPreset, edits: { json_schema: config.jsonExample.schema } }];
  emptyText = "The answer starts as masks, and fills in here.";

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

  toJSON() {
    return { session: this.session, sides: this.sides };
  }

  restore({ session, sides }) {
    this.session = Session.from(session);
    // The server may have been started again with another model.
    if (sides.every(({ preset }) => preset in config.presets)) this.sides = sides;
  }
}
