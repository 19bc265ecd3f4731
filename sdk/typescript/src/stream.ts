/** Rows for `for await`. The server is told of a batch only once it is taken, so a slow loop slows the query. */

import type { Row } from "./types.js";

export class Batches {
  readonly #queue: Row[][] = [];
  #ending: { error: Error | undefined } | undefined;
  #wake = (): void => undefined;

  push(rows: Row[]): void {
    this.#queue.push(rows);
    this.#wake();
  }

  /** An error comes after the rows that arrived, unless those are dropped. */
  end(error: Error | undefined, dropsRows: boolean): void {
    this.#ending = { error };
    if (dropsRows) this.#queue.length = 0;
    this.#wake();
  }

  async next(): Promise<Row[] | undefined> {
    while (this.#queue.length === 0 && !this.#ending) await new Promise<void>(resolve => (this.#wake = resolve));
    if (this.#queue.length === 0 && this.#ending?.error) throw this.#ending.error;
    return this.#queue.shift();
  }
}

/** A generator would take several turns of the event loop for each row. */
export function flatten<T>(
  batches: AsyncGenerator<T[], void>,
  signal: AbortSignal | undefined,
): AsyncIterableIterator<T> {
  let [rows, index] = [[] as T[], 0];
  let refilling: Promise<boolean> | undefined;
  const refill = async () => {
    const { done, value } = await batches.next().finally(() => (refilling = undefined));
    [rows, index] = [done ? [] : value, 0];
    return !done;
  };
  const iterator: AsyncIterableIterator<T> = {
    [Symbol.asyncIterator]: () => iterator,
    next() {
      if (index < rows.length && !signal?.aborted) return Promise.resolve({ done: false, value: rows[index++] as T });
      return (refilling ??= refill()).then(hasMore => (hasMore ? iterator.next() : { done: true, value: undefined }));
    },
    async return() {
      rows = [];
      await batches.return();
      return { done: true, value: undefined };
    },
  };
  return iterator;
}
