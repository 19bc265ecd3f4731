/** One directory, table, view, topic or transfer: a heading, its live plot if it has one, and a tab for each part. */

import { cards, topicCard, transferCard } from "./cards.js";
import { linkTo, type Kind } from "./database.js";
import { button, el, failure, fill, setText, tabs, type Child, type KeyedList } from "./dom.js";
import { oneLine } from "./format.js";
import { partsOf, preview, tableSize, type Part, type Read } from "./parts.js";
import type { Pulse, Topic, Transfer } from "./pulse.js";
import { quoted } from "./yql.js";

const ACTIONS = { Running: "Pause", Paused: "Resume", Error: "Try again" } as const;

export class ObjectView {
  readonly element = el("section", "work object");
  readonly #topic: KeyedList<Topic>;
  readonly #transfer: KeyedList<Transfer>;
  readonly #steer = button("", () => this.#steerTransfer(), { hidden: true });
  readonly #refusal = el("div");
  #shown: { path: string; kind: Kind | undefined } | undefined;
  #reading = new AbortController();
  /** It stays chosen for the next object that has one. */
  #lastTab: string | undefined;

  constructor(
    readonly pulse: Pulse,
    readonly edit: (sql: string) => void,
  ) {
    [this.#topic, this.#transfer] = [cards(pulse, topicCard), cards(pulse, transferCard)];
  }

  /** The database itself has the path `""`. */
  open(path: string): void {
    this.close();
    const kind = this.#kindOf(path);
    this.#shown = { path, kind };
    const [summary, pane, parts] = [el("span", "note"), el("div", "pane"), kind ? partsOf(kind, path) : []];
    const hasRows = kind !== undefined && kind !== "directory" && kind !== "transfer";
    const header = el(
      "header",
      "",
      el("h2", "", ...crumbs(path)),
      el("span", "state", path ? (kind ?? "missing") : "database"),
      summary,
      hasRows && button("Query", () => this.edit(preview(path))),
      this.#steer,
    );
    const choose = (index: number) => parts[index] && this.#showPart(parts[index], path, pane);
    const names = parts.map(part => part.name);
    const strip = tabs(names, choose, Math.max(0, names.indexOf(this.#lastTab ?? "")));
    strip.onclick = ({ target }) => (this.#lastTab = (target as Element).closest("button")?.textContent);
    fill(this.element, header, fill(this.#refusal), this.#topic.element, this.#transfer.element, strip, pane);
    if (kind !== "table") return;
    // The parts tell of a failure.
    tableSize(this.#reader(path)).then(
      text => setText(summary, text),
      () => undefined,
    );
  }

  close(): void {
    this.#reading.abort();
    [this.#reading, this.#shown] = [new AbortController(), undefined];
  }

  /** After the schema has changed. */
  isOutdated(): boolean {
    const { path, kind } = this.#shown ?? {};
    return path !== undefined && (kind === "directory" || kind !== this.#kindOf(path));
  }

  refresh(): void {
    const transfer = this.#shownTransfer();
    this.#topic.show(this.pulse.topics.filter(own => own.path === this.#shown?.path));
    this.#transfer.show(transfer ? [transfer] : []);
    this.#steer.hidden = !transfer;
    setText(this.#steer, transfer ? ACTIONS[transfer.state] : "");
  }

  #kindOf(path: string): Kind | undefined {
    return path === "" ? "directory" : this.pulse.database.objects.find(own => own.path === path)?.kind;
  }

  #shownTransfer(): Transfer | undefined {
    return this.pulse.transfers.find(own => own.path === this.#shown?.path);
  }

  #reader(path: string): Read {
    const options = { signal: this.#reading.signal };
    return (sql, takesPath = true) => this.pulse.database.read(sql, takesPath ? { path } : {}, options);
  }

  #showPart(part: Part, path: string, pane: HTMLElement): void {
    // A late answer finds that its place has left the page.
    const place = el("p", "note", "Reading…");
    fill(pane, place);
    void part
      .show(this.#reader(path), this.pulse.database.objects)
      .catch(failure)
      .then(content => place.replaceWith(content));
  }

  async #steerTransfer(): Promise<void> {
    const transfer = this.#shownTransfer();
    if (!transfer) return;
    const state = transfer.state === "Running" ? "PAUSED" : "ACTIVE";
    const sql = `ALTER TRANSFER ${quoted(transfer.path)} SET (STATE = "${state}")`;
    fill(this.#refusal, await this.pulse.database.weir.yql({ sql }).then(() => undefined, failure));
  }
}

/** The path, with a link to each directory above. */
function crumbs(path: string): Child[] {
  const names = (path || "/local").split("/");
  if (path === "" || names[0] === ".sys") return [oneLine(names.join("/"))];
  const above = names.slice(0, -1).flatMap((name, at) => [linkTo(names.slice(0, at + 1).join("/"), name), "/"]);
  return [...above, oneLine(names.at(-1) ?? "")];
}
