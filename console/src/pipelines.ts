/** A card for each transfer, the failed ones first, and one for each topic. */

import { cards, topicCard, transferCard } from "./cards.js";
import { el, setText, type KeyedList } from "./dom.js";
import { whole } from "./format.js";
import type { Pulse, Topic, Transfer } from "./pulse.js";

const MAX_CARDS = 48;

export class PipelinesView {
  readonly #filter = el("input", { type: "search", placeholder: "Filter by path", "aria-label": "Filter by path" });
  readonly #transfers: KeyedList<Transfer>;
  readonly #topics: KeyedList<Topic>;
  readonly #notes = [el("p", "note"), el("p", "note")] as const;
  readonly element: HTMLElement;

  constructor(readonly pulse: Pulse) {
    [this.#transfers, this.#topics] = [cards(pulse, transferCard), cards(pulse, topicCard)];
    this.element = el(
      "section",
      "page",
      el("header", "", el("h2", "", "Transfers"), this.#filter),
      this.#transfers.element,
      this.#notes[0],
      el("header", "", el("h2", "", "Topics")),
      this.#topics.element,
      this.#notes[1],
    );
    this.#filter.oninput = () => this.refresh();
  }

  refresh(): void {
    const { transfers, topics } = this.pulse;
    const failedFirst = [...transfers].sort((left, right) => +(right.state === "Error") - +(left.state === "Error"));
    this.#show(this.#transfers, failedFirst, this.#notes[0], "No transfers yet. CREATE TRANSFER makes one.");
    this.#show(this.#topics, topics, this.#notes[1], "No topics yet. CREATE TOPIC makes one.");
  }

  #show<T extends { path: string }>(list: KeyedList<T>, all: T[], note: Element, ifNone: string): void {
    const chosen = all.filter(own => own.path.toLowerCase().includes(this.#filter.value.toLowerCase()));
    list.show(chosen.slice(0, MAX_CARDS));
    const more =
      chosen.length > MAX_CARDS ? `And ${whole(chosen.length - MAX_CARDS)} more, which the filter finds.` : "";
    setText(note, all.length === 0 ? ifNone : chosen.length === 0 ? "None matches the filter." : more);
  }
}
