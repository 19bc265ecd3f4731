/** One figure over the last minutes, from zero up. */

import { el, set, setText, svg } from "./dom.js";
import { short, whole } from "./format.js";
import { WINDOW_MS, type Sample } from "./pulse.js";

/** In the drawing's own units, which are stretched to fit. */
const SIDE = 100;
/** The axis is the shortest of these that holds every sample, so that a page just opened has something to show. */
const SPANS_MS = [15_000, 30_000, 60_000, 120_000];

export class Plot {
  readonly #area = svg("polygon", { class: "area" });
  readonly #line = svg("polyline", { class: "line" });
  readonly #cursor = svg("line", { class: "cursor", y1: 0, y2: SIDE, visibility: "hidden" });
  readonly #drawing = svg("svg", { viewBox: `0 0 ${SIDE} ${SIDE}`, preserveAspectRatio: "none", role: "img" });
  readonly #top = el("span", "top");
  readonly #start = el("span");
  readonly #reading = el("span");
  readonly element = el("figure", "plot", this.#drawing, this.#top);
  #samples: Sample[] = [];
  #now = 0;
  #span = WINDOW_MS;
  /** Where the pointer is, from 0 to 1. */
  #pointed: number | undefined;

  constructor(readonly unit: string) {
    this.#drawing.append(this.#area, this.#line, this.#cursor);
    this.element.append(el("figcaption", "", this.#start, this.#reading, el("span", "", "now")));
    this.#drawing.onpointermove = ({ clientX }) => {
      const { left, width } = this.#drawing.getBoundingClientRect();
      this.#point((clientX - left) / width);
    };
    this.#drawing.onpointerleave = () => this.#point(undefined);
  }

  show(samples: Sample[], now: number): void {
    [this.#samples, this.#now] = [samples, now];
    this.#span = SPANS_MS.find(span => span >= now - (samples[0]?.time ?? now)) ?? WINDOW_MS;
    setText(this.#start, this.#span < 60_000 ? `${this.#span / 1000} s ago` : `${this.#span / 60_000} min ago`);
    const peak = Math.max(0, ...samples.map(sample => sample.value));
    const top = roundUp(peak);
    const points = samples.map(own => `${this.#x(own)},${(SIDE * (1 - own.value / top)).toFixed(1)}`).join(" ");
    set(this.#line, { points });
    set(this.#area, { points: samples[0] ? `${this.#x(samples[0])},${SIDE} ${points} ${SIDE},${SIDE}` : "" });
    set(this.#drawing, { "aria-label": `Lately up to ${whole(Math.round(peak))} ${this.unit}` });
    setText(this.#top, short(top));
    this.#point(this.#pointed);
  }

  #x({ time }: Sample): string {
    return (SIDE * (1 - (this.#now - time) / this.#span)).toFixed(2);
  }

  #point(place: number | undefined): void {
    this.#pointed = place;
    const time = this.#now - (1 - (place ?? 0)) * this.#span;
    const sample = place === undefined ? undefined : this.#samples.find(own => own.time >= time);
    const x = sample && this.#x(sample);
    set(this.#cursor, { x1: x, x2: x, visibility: sample ? "visible" : "hidden" });
    const ago = Math.round((this.#now - (sample?.time ?? 0)) / 1000);
    setText(this.#reading, sample ? `${whole(Math.round(sample.value))} ${this.unit}, ${ago} s ago` : "");
  }
}

/** To 1, 2 or 5 times a power of ten, with room above the line. */
function roundUp(value: number): number {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * ([1, 2, 5, 10].find(step => step * power > value) ?? 10);
}
