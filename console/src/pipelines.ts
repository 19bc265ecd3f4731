/** A card for each transfer, with its lag and its last error, and one for each topic, with its rate. */

import { linkTo } from "./database.js";
import { el, KeyedList, set, setText, type Updatable } from "./dom.js";
import { counted, oneLine, short, size, whole } from "./format.js";
import { Plot } from "./plot.js";
import type { Pulse, Topic, Transfer } from "./pulse.js";

const MAX_CARDS = 48;

export class PipelinesView {
  readonly #filter = el("input", { type: "search", placeholder: "Filter by path", "aria-label": "Filter by path" });
  readonly #transfers = new KeyedList<Transfer>(el("div", "cards"), pathOf, own => this.#transferCard(own));
  readonly #topics = new KeyedList<Topic>(el("div", "cards"), pathOf, own => this.#topicCard(own));
  readonly #notes = [el("p", "note"), el("p", "note")] as const;
  readonly element = el(
    "section",
    "page",
    el("header", "", el("h2", "", "Transfers"), this.#filter),
    this.#transfers.element,
    this.#notes[0],
    el("header", "", el("h2", "", "Topics")),
    this.#topics.element,
    this.#notes[1],
  );

  constructor(readonly pulse: Pulse) {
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

  #transferCard({ path }: Transfer): Updatable<Transfer> {
    const { element, title, figure, detail, plot } = card(path, "messages behind");
    const [state, error] = [el("span"), el("p")];
    title.append(state);
    element.append(error);
    const update = (own: Transfer) => {
      setText(set(state, { class: `state ${own.state.toLowerCase()}` }), own.state);
      setText(figure, whole(own.lag));
      const deadLetters = own.dead_letters > 0 ? `, ${counted(own.dead_letters, "dead letter")}` : "";
      setText(detail, oneLine(`${own.source} → ${own.target}${deadLetters}`));
      set(error, { class: own.error === null ? "note" : "failure", hidden: own.lastError === undefined });
      setText(error, (own.error === null ? "Earlier: " : "") + (own.lastError ?? ""));
      plot.show(own.lags, this.pulse.time);
    };
    return { element, update };
  }

  #topicCard({ path }: Topic): Updatable<Topic> {
    const { element, figure, detail, plot } = card(path, "messages/s");
    const update = ({ rates, written, bytes }: Topic) => {
      const rate = rates.at(-1)?.value;
      setText(figure, rate === undefined ? "–" : short(rate));
      setText(detail, `${whole(written)} written, ${size(bytes)} kept`);
      plot.show(rates, this.pulse.time);
    };
    return { element, update };
  }
}

function pathOf({ path }: { path: string }): string {
  return path;
}

function card(path: string, unit: string) {
  const title = el("h3", "", el("a", { href: linkTo(path) }, oneLine(path)));
  const [figure, detail, plot] = [el("strong"), el("p", "note"), new Plot(unit)];
  const element = el("article", "card", title, detail, el("p", "figure", figure, ` ${unit}`), plot.element);
  return { element, title, figure, detail, plot };
}
