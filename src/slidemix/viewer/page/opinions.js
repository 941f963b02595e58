// Verdicts and notes, and getting them saved. An edit is held, and tried again, until the server has it.

import { ask } from "./server.js";

const PAUSE_MS = 400, RETRY_MS = 3000;
const NONE = Object.freeze({ verdict: "", note: "", prediction: "" });

const same = (a, b) => a.verdict === b.verdict && a.note === b.note;

export class Opinions {
  /** `onChange(case)` is called when a case's opinion, or the state of its saving, changes. */
  constructor(onChange) {
    Object.assign(this, { onChange, saved: new Map(), drafts: new Map(), saves: 0 });
    addEventListener("beforeunload", (event) => this.drafts.size && (this.flush(), event.preventDefault()));
    addEventListener("pagehide", () => this.drafts.forEach((draft, one) => this.send(one, draft, true)));
  }

  /** Takes in what other tabs have saved. */
  async load() {
    const before = this.saves, entries = await ask("verdicts");
    if (before === this.saves) this.saved = new Map(entries.map((entry) => [entry.id, entry]));
  }

  of(one) {
    return this.drafts.get(one)?.now ?? this.saved.get(one.id) ?? NONE;
  }

  /** `seen` is the opinion that was on the screen when the user made the edit. */
  edit(one, seen, parts) {
    const draft = this.drafts.get(one) ?? { seen, now: seen };
    draft.now = { ...draft.now, ...parts };
    draft.reaffirmed ||= "verdict" in parts;
    this.drafts.set(one, draft);
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.flush(), "verdict" in parts ? 0 : PAUSE_MS);
    this.onChange(one);
  }

  send(one, draft, isLeaving) {
    return ask(`cases/${one.number}/verdict`, draft, isLeaving);
  }

  /** Settles when every edit has been tried. */
  flush() {
    return this.queue = (this.queue ?? Promise.resolve()).then(async () => {
      for (const [one, draft] of [...this.drafts]) await this.save(one, draft);
    });
  }

  async save(one, draft) {
    const sent = draft.now;
    try {
      const entry = await this.send(one, draft);
      this.saves++;
      this.saved.set(one.id, entry);
      this.failure = undefined;
      if (!same(entry, sent)) this.mergedCase = one;
      if (draft.now === sent) this.drafts.delete(one);
      else Object.assign(draft, { seen: sent, reaffirmed: false }); // typing went on meanwhile
    } catch (error) {
      this.failure = error.message;
      clearTimeout(this.timer);
      this.timer = setTimeout(() => this.flush(), RETRY_MS);
    }
    this.onChange(one);
  }
}
