/** The figures that change by themselves. They are read every second while the page is seen, and kept for the plots. */

import type { Database } from "./database.js";

export const WINDOW_MS = 300_000;
const INTERVAL_MS = 1000;
/** A slow answer is asked for less often, so that the page takes no more than this share of the server's time. */
const MAX_SHARE = 0.1;
const MAX_INTERVAL_MS = 15_000;
/** Younger queries, such as the page's own, would only flicker in the list. */
const MIN_ELAPSED_MICROS = 250_000;

const SCRIPT = [
  "SELECT topic AS path, SUM(end_offset) AS written, SUM(bytes) AS bytes FROM `.sys/topic_partitions` GROUP BY topic",
  "SELECT path, state, source, target, lag, dead_letters, error, error_partition, error_offset FROM `.sys/transfers`",
  "SELECT * FROM `.sys/queries`",
].join("; ");

export interface Sample {
  time: number;
  value: number;
}

export interface Topic {
  path: string;
  written: number;
  bytes: number;
  /** Messages a second. */
  rates: Sample[];
}

export interface Transfer {
  path: string;
  state: "Running" | "Paused" | "Error";
  source: string;
  target: string;
  lag: number;
  dead_letters: number;
  error: string | null;
  error_partition: number | null;
  error_offset: number | null;
  lags: Sample[];
  /** It stays after the transfer has recovered. */
  lastError: string | undefined;
}

export interface RunningQuery {
  id: number;
  user: string | null;
  client: string | null;
  interface: string;
  kind: string;
  /** In microseconds. */
  elapsed: number;
  row_count: number | null;
  cancelled: boolean;
  text: string;
}

export class Pulse {
  time = 0;
  topics: Topic[] = [];
  transfers: Transfer[] = [];
  queries: RunningQuery[] = [];

  constructor(readonly database: Database) {}

  async take(): Promise<void> {
    const sets = (await this.database.read(SCRIPT)).map(set => set.rows);
    const [topics, transfers, queries] = sets as [Topic[], Transfer[], RunningQuery[]];
    const time = performance.now();
    const extended = (samples: Sample[] | undefined, value: number) =>
      [...(samples ?? []), { time, value }].filter(sample => time - sample.time <= WINDOW_MS);
    this.topics = follow(this.topics, topics, (own, before) => {
      // A topic whose count has fallen was made anew.
      if (!before || own.written < before.written) return { ...own, rates: [] };
      return { ...own, rates: extended(before.rates, ((own.written - before.written) * 1000) / (time - this.time)) };
    });
    this.transfers = follow(this.transfers, transfers, (own, before) => {
      const place =
        own.error_offset === null ? "" : `partition ${own.error_partition ?? 0}, offset ${own.error_offset}: `;
      const lastError = own.error === null ? before?.lastError : place + own.error;
      return { ...own, lags: extended(before?.lags, own.lag), lastError };
    });
    [this.time, this.queries] = [time, queries.filter(own => own.elapsed >= MIN_ELAPSED_MICROS && own.text !== SCRIPT)];
  }
}

function follow<T extends { path: string }>(earlier: T[], now: T[], merge: (own: T, before: T | undefined) => T): T[] {
  const byPath = new Map(earlier.map(own => [own.path, own]));
  return now.map(own => merge(own, byPath.get(own.path))).sort((left, right) => left.path.localeCompare(right.path));
}

/** Repeats `beat` until it gives false, and rests while the tab is hidden. */
export async function keepBeating(beat: (count: number) => Promise<boolean>): Promise<void> {
  for (let count = 0; ; count++) {
    const started = performance.now();
    if (!(await beat(count))) return;
    const pause = Math.min(Math.max(INTERVAL_MS, (performance.now() - started) / MAX_SHARE), MAX_INTERVAL_MS);
    await new Promise(resolve => setTimeout(resolve, pause));
    while (document.hidden) {
      await new Promise(resolve => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
  }
}
