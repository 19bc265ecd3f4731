import type { ErrorMessage, Row } from "./types.js";

/** Any failure. It has the members of the server's message too, which is what BoilingData's SDK rejects with. */
export class WeirError extends Error implements ErrorMessage {
  override readonly name = "WeirError";
  readonly messageType = "LOG_MESSAGE";
  readonly logLevel = "ERROR";
  readonly logMessage: string;
  readonly status: string;
  readonly requestId: string | null;
  readonly key: string | undefined;
  readonly position: ErrorMessage["position"];
  /** On the error that ends a query: all of its errors, of which this is the first. */
  declare readonly errors?: readonly WeirError[];
  /** On a rejection of `execQueryPromise`: the rows that did arrive. */
  declare readonly rows?: Row[];

  constructor(status: string, message: string, details: Partial<ErrorMessage> & { cause?: unknown } = {}) {
    super(message, "cause" in details ? { cause: details.cause } : {});
    this.logMessage = message;
    this.status = status;
    this.requestId = details.requestId ?? null;
    this.key = details.key;
    this.position = details.position;
  }

  static of(cause: unknown, status: string, requestId: string | null = null): WeirError {
    if (cause instanceof WeirError)
      return new WeirError(cause.status, cause.message, { requestId, cause: cause.cause });
    return new WeirError(status, cause instanceof Error ? cause.message : String(cause), { requestId, cause });
  }

  /** Hidden from printing and from `JSON.stringify`, since it may be huge or hold the error itself. */
  attach<Name extends "errors" | "rows">(name: Name, value: WeirError[Name]): this {
    return Object.defineProperty(this, name, { value, configurable: true });
  }
}
