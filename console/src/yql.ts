/** The little that the page knows of YQL: enough to colour it, and to quote a name. */

export const KEYWORDS = `ADD ALL ALTER AND AS ASC BEGIN BETWEEN BY CASE CHANGEFEED COLUMN COMMIT CONSUMER CREATE CROSS
  DECLARE DEFAULT DELETE DESC DISTINCT DROP ELSE END EXCEPT EXISTS FALSE FLATTEN FROM FULL GLOBAL GRANT GROUP HAVING IF
  ILIKE IN INDEX INNER INSERT INTERSECT INTO IS JOIN KEY LEFT LIKE LIMIT NOT NULL OFFSET ON OR ORDER OUTER OVER
  PARTITION PRAGMA PRIMARY REPLACE RETURN RETURNING REVOKE RIGHT ROLLBACK SELECT SET TABLE THEN TO TOPIC TRANSFER TRUE
  UNION UPDATE UPSERT USING VALUES VIEW WHEN WHERE WINDOW WITH`.split(/\s+/);

const IS_KEYWORD = new Set(KEYWORDS);

/** What is not closed runs to the end. */
const TOKEN = new RegExp(
  Object.entries({
    comment: /--.*|\/\*[^]*?(?:\*\/|$)/,
    string: /"(?:\\[^]|[^"\\])*"?[sujy]?|'(?:\\[^]|[^'\\])*'?[sujy]?|@@[^]*?(?:@@|$)/,
    name: /`(?:\\[^]|[^`\\])*`?/,
    binding: /\$\w+/,
    number: /\d[\w.]*/,
    word: /\w+(?:::\w*)?/,
  })
    .map(([kind, { source }]) => `(?<${kind}>${source})`)
    .join("|"),
  "g",
);

export interface Token {
  kind: string;
  start: number;
  end: number;
}

/** Symbols and blanks are left out. */
export function tokens(text: string): Token[] {
  return Array.from(text.matchAll(TOKEN), ({ 0: own, index: start, groups = {} }) => {
    const [end, kind = ""] = [start + own.length, Object.keys(groups).find(name => groups[name] !== undefined)];
    if (kind !== "word") return { kind, start, end };
    return { kind: IS_KEYWORD.has(own.toUpperCase()) ? "keyword" : text[end] === "(" ? "function" : kind, start, end };
  });
}

export function quoted(name: string): string {
  const isPlain = /^[A-Za-z_]\w*$/.test(name) && !IS_KEYWORD.has(name.toUpperCase());
  return isPlain ? name : `\`${name.replace(/[\\`]/g, "\\$&")}\``;
}

/** Such a text is not kept. */
export function mayHoldSecret(text: string): boolean {
  return /password|secret|token/i.test(text);
}
