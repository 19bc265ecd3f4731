/**
 * A plain text area, so that undo, selection and screen readers are the browser's own. Its letters are transparent, and
 * lie over a coloured copy.
 */

import type { Candidate, Vocabulary } from "./completion.js";
import { el, fill, set, type Child } from "./dom.js";
import { oneLine } from "./format.js";
import { tokens } from "./yql.js";

/** A longer text is not coloured or completed. */
const MAX_CHARACTERS = 50_000;
const MIN_WORD = 2;

/** For an element of the class `code`. The token at `fault` is underlined. */
export function coloured(text: string, fault?: number): Child[] {
  const parts: Child[] = [];
  let done = 0;
  for (const { kind, start, end } of text.length > MAX_CHARACTERS ? [] : tokens(text)) {
    const isFault = fault !== undefined && start <= fault && fault < end;
    parts.push(text.slice(done, start), el("span", isFault ? `${kind} fault` : kind, text.slice(start, end)));
    done = end;
  }
  return [...parts, text.slice(done)];
}

export class Editor {
  readonly input = el("textarea", {
    "aria-label": "YQL",
    "aria-autocomplete": "list",
    "aria-controls": "candidates",
    placeholder: "SELECT * FROM `.sys/objects`",
    spellcheck: "false",
    autocapitalize: "none",
    autocomplete: "off",
    wrap: "off",
  });
  readonly #copy = el("pre", { class: "code", "aria-hidden": "true" });
  readonly #numbers = el("pre", { class: "numbers", "aria-hidden": "true" });
  readonly #list = el("ul", { id: "candidates", role: "listbox", hidden: true });
  readonly element = el("div", "editor", this.#numbers, el("div", "sheet", this.#copy, this.input), this.#list);
  /** The candidates on offer, for the word from `start` to `end`. */
  #offer: { start: number; end: number; candidates: Candidate[]; chosen: number; isBrowsed: boolean } | undefined;
  #edits = 0;

  constructor(readonly vocabulary: Vocabulary) {
    this.input.oninput = event => {
      this.#paint();
      if (event.inputType === "insertText" && event.data?.length === 1) void this.#suggest(MIN_WORD);
      else this.dismiss();
    };
    this.input.onscroll = () => this.#follow();
    this.input.onblur = this.input.onclick = () => this.dismiss();
    this.input.onkeydown = event => {
      if (event.isComposing || !this.#press(event)) return;
      event.preventDefault();
      event.stopPropagation();
    };
  }

  /** Sets the text with nothing to undo. */
  load(text: string): void {
    this.input.value = text;
    this.#paint();
  }

  /** In a way that can be undone. */
  replace(text: string, start = 0, end = this.input.value.length): void {
    this.input.focus();
    this.input.setSelectionRange(start, end);
    // eslint-disable-next-line @typescript-eslint/no-deprecated -- nothing else keeps the browser's undo
    if (!document.execCommand("insertText", false, text)) this.input.setRangeText(text, start, end, "end");
    this.#paint();
    this.dismiss();
  }

  /** Underlines what is there, until the next edit. */
  markFault(at: number | undefined): void {
    this.#paint(at);
  }

  dismiss(): void {
    this.#edits++;
    this.#offer = undefined;
    this.#showOffer();
  }

  #paint(fault?: number): void {
    const text = this.input.value;
    fill(this.#copy, ...coloured(text, fault));
    this.#numbers.textContent = Array.from(text.split("\n"), (_, line) => line + 1).join("\n");
    this.#follow();
  }

  #follow(): void {
    const { scrollLeft, scrollTop } = this.input;
    this.#copy.style.translate = `${-scrollLeft}px ${-scrollTop}px`;
    this.#numbers.style.translate = `0 ${-scrollTop}px`;
  }

  /** Whether the key was for the candidates. */
  #press({ key, ctrlKey, metaKey, shiftKey }: KeyboardEvent): boolean {
    const offer = this.#offer;
    if (key === " " && ctrlKey) void this.#suggest(0);
    else if (!offer || ctrlKey || metaKey || shiftKey) return false;
    else if (key === "Tab" || (key === "Enter" && offer.isBrowsed)) this.#accept(offer.chosen);
    else if (key === "Escape") this.dismiss();
    else if (key === "ArrowDown" || key === "ArrowUp") {
      const count = offer.candidates.length;
      [offer.chosen, offer.isBrowsed] = [(offer.chosen + (key === "ArrowDown" ? 1 : count - 1)) % count, true];
      this.#showOffer();
    } else {
      if (key.length > 1) this.dismiss();
      return false;
    }
    return true;
  }

  async #suggest(least: number): Promise<void> {
    const { value: text, selectionStart: caret } = this.input;
    this.dismiss();
    if (text.length > MAX_CHARACTERS) return;
    const token = tokens(text).find(({ start, end }) => start < caret && caret <= end);
    const [start, edits] = [token?.start ?? caret, this.#edits];
    const word = text.slice(start, caret);
    const isName = ["word", "keyword", "function"].includes(token?.kind ?? "word") || /^`[^`]*$/.test(word);
    if (!isName || word.length < least) return;
    const candidates = await this.vocabulary.complete(word, text);
    if (edits !== this.#edits || candidates.length === 0) return;
    const end = word.startsWith("`") && text[caret] === "`" ? caret + 1 : caret;
    this.#offer = { start, end, candidates, chosen: 0, isBrowsed: least === 0 };
    this.#showOffer();
  }

  #accept(index: number): void {
    const { candidates, start, end } = this.#offer ?? {};
    if (candidates?.[index]) this.replace(candidates[index].text, start, end);
  }

  #showOffer(): void {
    const offer = this.#offer;
    this.#list.hidden = !offer;
    set(this.input, { "aria-activedescendant": offer && `candidate-${offer.chosen}` });
    if (!offer) return;
    const option = ({ text, detail }: Candidate, index: number) => {
      const attributes = { id: `candidate-${index}`, role: "option", "aria-selected": String(index === offer.chosen) };
      const element = el("li", attributes, oneLine(text, 60), el("small", "", oneLine(detail, 24)));
      // The text area keeps the focus.
      element.onmousedown = event => {
        event.preventDefault();
        this.#accept(index);
      };
      return element;
    };
    fill(this.#list, ...offer.candidates.map(option));
    const { left, bottom } = this.#placeOf(offer.start);
    this.#list.style.translate = `${Math.min(left, innerWidth - this.#list.offsetWidth)}px ${bottom}px`;
  }

  /** Of a character, in the window. */
  #placeOf(offset: number): DOMRect {
    const [texts, range] = [document.createTreeWalker(this.#copy, NodeFilter.SHOW_TEXT), new Range()];
    for (let node; (node = texts.nextNode() as Text | null); offset -= node.length) {
      if (offset > node.length || (offset === node.length && node.nextSibling)) continue;
      range.setStart(node, offset);
      range.collapse(true);
      const place = range.getClientRects()[0];
      if (place) return place;
    }
    const { left, top } = this.input.getBoundingClientRect();
    return new DOMRect(left, top, 0, 32);
  }
}
