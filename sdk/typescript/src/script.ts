/** What is particular to YQL: it may write, and it may give several result sets. */

import type { IBDCallbacks, IBDQuery, Script, ScriptResult } from "./types.js";

/** Such a query is never sent twice. */
export function mayWrite({ engine, readOnly, explain }: IBDQuery): boolean {
  return engine?.toUpperCase() === "YQL" && !readOnly && !explain;
}

/** The query for a script, whose callbacks fill in the result and then call the script's own. */
export function gather(script: Script): { query: IBDQuery; result: ScriptResult } {
  const result: ScriptResult = { resultSets: [], writtenRows: 0, deletedRows: 0, plans: [], queryTimeMs: 0 };
  const own = script.callbacks;
  const callbacks: IBDCallbacks = {
    ...own,
    onResultSet(message) {
      result.resultSets.push({ columns: message.columns, rows: [], truncated: false });
      own?.onResultSet?.(message);
    },
    onData(message) {
      const rows = result.resultSets.at(-1)?.rows;
      for (const row of message.data) rows?.push(row);
      own?.onData?.(message);
    },
    onResultSetEnd(message) {
      Object.assign(result.resultSets[message.index] ?? {}, { truncated: message.truncated });
      own?.onResultSetEnd?.(message);
    },
    onInfo(message) {
      const { writtenRows = 0, deletedRows = 0, plans = [], queryTimeMs } = message.info;
      Object.assign(result, { writtenRows, deletedRows, plans, queryTimeMs });
      own?.onInfo?.(message);
    },
  };
  return { query: { ...script, engine: "YQL", callbacks }, result };
}
