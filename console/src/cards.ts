/** A transfer with its lag and its last error, and a topic with its rate. */

import { linkTo } from "./database.js";
import { el, KeyedList, set, setText, type Updatable } from "./dom.js";
import { counted, oneLine, short, size, whole } from "./format.js";
import { Plot } from "./plot.js";
import type { Pulse, Topic, Transfer } from "./pulse.js";

export function transferCard(pulse: Pulse, path: string): Updatable<Transfer> {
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
    plot.show(own.lags, pulse.time);
  };
  return { element, update };
}

export function topicCard(pulse: Pulse, path: string): Updatable<Topic> {
  const { element, figure, detail, plot } = card(path, "messages/s");
  const update = ({ rates, written, bytes }: Topic) => {
    const rate = rates.at(-1)?.value;
    setText(figure, rate === undefined ? "–" : short(rate));
    setText(detail, `${whole(written)} written, ${size(bytes)} kept`);
    plot.show(rates, pulse.time);
  };
  return { element, update };
}

function card(path: string, unit: string) {
  const title = el("h3", "", linkTo(path));
  const [figure, detail, plot] = [el("strong"), el("p", "note"), new Plot(unit)];
  const element = el("article", "card", title, detail, el("p", "figure", figure, ` ${unit}`), plot.element);
  return { element, title, figure, detail, plot };
}

/** Cards that stay from one refresh to the next. */
export function cards<Item extends { path: string }>(
  pulse: Pulse,
  make: (pulse: Pulse, path: string) => Updatable<Item>,
): KeyedList<Item> {
  return new KeyedList<Item>(
    el("div", "cards"),
    own => own.path,
    own => make(pulse, own.path),
  );
}
