/** Queries, and the callbacks that hear of them. Each query ends exactly once, whatever happens to its socket. */

import type { Connection, Message } from "./connection.js";
import { WeirError } from "./error.js";
import { isPassing, Link } from "./link.js";
import { gather, mayWrite } from "./script.js";
import { Batches, flatten } from "./stream.js";
import type {
  ErrorMessage,
  IBDCallbacks,
  IBDDataQuery,
  IBDDataResponse,
  IBDQuery,
  IBoilingData,
  InfoMessage,
  Row,
  Script,
  ScriptResult,
} from "./types.js";
import { requestText, rowsOf, type Part } from "./values.js";

/** Batches that the server may send ahead of those that were handled. */
const WINDOW = 8;
const IN_DOUBT = "the script may or may not have committed";

const CALLBACKS: Partial<Record<string, keyof IBDCallbacks>> = {
  INFO: "onInfo",
  LAMBDA_EVENT: "onLambdaEvent",
  LOG_WARN: "onLogWarn",
  LOG_INFO: "onLogInfo",
  LOG_DEBUG: "onLogDebug",
  RESULT_SET: "onResultSet",
  RESULT_SET_END: "onResultSetEnd",
};

/** Takes a query's rows. */
interface Sink {
  /** Whether they count as handled. */
  rows(rows: Row[]): boolean;
  end(error: Error | undefined): void;
}

interface Run {
  readonly id: string;
  readonly query: IBDQuery;
  readonly sink: Sink;
  readonly errors: WeirError[];
  readonly abort: () => void;
  /** Set while the server is running it. */
  connection: Connection | undefined;
  sendings: number;
  batches: number;
  /** Some of its answer has come. */
  hasShown: boolean;
  /** Batches that were handled since the server was last told. */
  handled: number;
  /** It was refused for its token, and is to be sent again with a new one. */
  needsLogin: boolean;
  hasEnded: boolean;
}

export class Weir {
  readonly props: IBoilingData;
  readonly #link: Link;
  /** A run that was given up stays until the server has ended it, so that its id is not used meanwhile. */
  readonly #runs = new Map<string, Run>();

  constructor(props: IBoilingData = {}) {
    this.props = props;
    this.#link = new Link(props, {
      opened: url => this.#opened(url),
      message: message => this.#receive(message),
      closed: error => this.#closed(error),
      failed: error => this.#broadcast("onSocketError", error),
      isWaiting: () => this.#runs.size > 0,
    });
  }

  /** Opens the socket and logs in. A query does this by itself if it has to. */
  async connect(): Promise<void> {
    await this.#link.ready();
  }

  /** Fails the queries that are running. A later one connects again. */
  async close(): Promise<void> {
    const why = new WeirError("CANCELLED", "the client was closed");
    const closed = this.#link.close(why);
    for (const run of [...this.#runs.values()]) this.#fail(run, why);
    await closed;
  }

  /** Resolves once the query is sent. It rejects only with an error that no `onLogError` is there to take. */
  async execQuery(query: IBDQuery): Promise<void> {
    let failure: Error | undefined;
    await this.#start(query, { rows: () => true, end: error => (failure = error) }).sent;
    if (failure && !query.callbacks?.onLogError && !this.props.globalCallbacks?.onLogError) throw failure;
  }

  /** All the rows. If a key fails, it rejects once the others have ended, and the error has their `rows`. */
  execQueryPromise<T = Row>(query: IBDQuery): Promise<T[]> {
    const batches: Row[][] = [];
    return new Promise((resolve, reject) => {
      this.#start(query, {
        rows: rows => batches.push(rows) > 0,
        end(error) {
          const rows: Row[] = [];
          for (const batch of batches) for (const row of batch) rows.push(row);
          if (error) reject(error instanceof WeirError ? error.attach("rows", rows) : error);
          else resolve(rows as T[]);
        },
      });
    });
  }

  /** The rows as they come. Leaving the loop stops the query. If a key fails, it throws after the others' rows. */
  rows<T = Row>(query: IBDQuery): AsyncIterableIterator<T> {
    return flatten(this.batches<T>(query), query.signal);
  }

  /** As {@link rows}, an array at a time, which is quicker. */
  async *batches<T = Row>(query: IBDQuery): AsyncGenerator<T[], void> {
    const batches = new Batches();
    const { run } = this.#start(query, {
      rows: rows => (batches.push(rows), false),
      end: error => batches.end(error, query.signal?.aborted ?? false),
    });
    try {
      for (let rows; (rows = await batches.next());) {
        this.#acknowledge(run);
        if (rows.length > 0) yield rows as T[];
        query.signal?.throwIfAborted();
      }
    } finally {
      this.#stop(run, undefined);
    }
  }

  /** Runs YQL, which may write. After an abort it settles only once the server has said whether it stopped in time. */
  yql(script: Script | string): Promise<ScriptResult> {
    const { query, result } = gather(typeof script === "string" ? { sql: script } : script);
    return new Promise((resolve, reject) => {
      this.#start(query, { rows: () => true, end: error => (error ? reject(error) : resolve(result)) });
    });
  }

  /** Cancels a query of any client, by its `id` in `.sys/queries`. */
  async cancelQuery(queryId: number): Promise<void> {
    await this.execQueryPromise({ messageType: "CANCEL_QUERY", queryId } as unknown as IBDQuery);
  }

  /** The token of the present login, which another client can take as its `authcontext`. */
  getCachedAuthContext(): { idToken: string } | undefined {
    return this.#link.token === undefined ? undefined : { idToken: this.#link.token };
  }

  /** Makes the next query log in again. */
  removeCachedAuthContext(): void {
    this.#link.token = undefined;
    this.#link.renew();
  }

  getTapClientToken(): Promise<string> {
    return Promise.reject(
      new WeirError("UNSUPPORTED", "getTapClientToken is not supported; use `weir user create-token`"),
    );
  }

  #start(query: IBDQuery, sink: Sink): { run: Run; sent: Promise<void> } {
    const { signal, requestId: id = newId() } = query;
    const abort = () => {
      // Only the server knows whether it comes before the commit.
      if (mayWrite(query) && run.connection) run.connection.send(cancellation(id));
      else this.#fail(run, new WeirError("CANCELLED", "the query was aborted", { cause: signal?.reason }));
    };
    const counts = { sendings: 0, batches: 0, hasShown: false, handled: 0, needsLogin: false, hasEnded: false };
    const run: Run = { id, query, sink, errors: [], abort, connection: undefined, ...counts };
    const hook = Object.entries(query.jsHooks ?? {}).find(([, code]) => Boolean(code));
    if (this.#runs.has(id)) {
      this.#fail(
        run,
        new WeirError("BAD_REQUEST", `a query with the requestId ${JSON.stringify(id)} is still running`),
      );
    } else if (hook) {
      this.#fail(run, new WeirError("UNSUPPORTED", `jsHooks.${hook[0]} is not supported: Weir runs no JavaScript`));
    } else if (signal?.aborted) {
      abort();
    } else {
      this.#runs.set(id, run);
      signal?.addEventListener("abort", abort);
      return { run, sent: this.#send(run) };
    }
    return { run, sent: Promise.resolve() };
  }

  async #send(run: Run): Promise<void> {
    try {
      const options = Object.entries(run.query).filter(([name]) => !["signal", "callbacks", "jsHooks"].includes(name));
      const request = { messageType: "SQL_QUERY", ...Object.fromEntries(options), requestId: run.id } as IBDDataQuery;
      const text = requestText({ ...request, layout: "columns", window: WINDOW, logLevel: this.props.logLevel });
      let connection;
      do connection = await this.#link.ready();
      while (!connection.isUsable && !run.hasEnded);
      if (run.hasEnded) return;
      run.connection = connection;
      connection.send(text);
      if (run.sendings++ === 0) this.#emit("onRequest", request, run);
    } catch (cause) {
      this.#fail(run, WeirError.of(cause, "BAD_REQUEST"));
    }
  }

  #receive(message: Message): void {
    const run = this.#runs.get(message.requestId ?? "");
    const kind = (message.messageType === "LOG_MESSAGE" ? message.logLevel : message.messageType) ?? "";
    if (kind === "DATA" && run) {
      this.#receiveData(run, message as IBDDataResponse & { parts?: Part[] });
    } else if (kind === "ERROR") {
      const { status, logMessage } = message as ErrorMessage;
      const isRenewed = status === "UNAUTHENTICATED" && run?.sendings === 1 && this.#link.renew();
      if (isRenewed && !run.hasShown && !mayWrite(run.query)) run.needsLogin = true;
      else if (!run?.hasEnded) this.#report(new WeirError(status, logMessage, message as ErrorMessage), run);
    } else {
      if (kind === "RESULT_SET" && run) run.hasShown = true;
      if (kind === "INFO") (message as InfoMessage).info.connectionTimeMs = this.#link.connectionTimeMs;
      this.#emit(CALLBACKS[kind] ?? "unknown", message, run?.hasEnded ? undefined : run);
    }
  }

  #receiveData(run: Run, { parts = [], ...header }: IBDDataResponse & { parts?: Part[] }): void {
    const isLast = header.batchSerial === header.totalBatches;
    if (isLast) run.connection = undefined;
    if (run.hasEnded) {
      if (isLast) this.#runs.delete(run.id);
    } else if (run.needsLogin) {
      run.needsLogin = false;
      void this.#send(run);
    } else {
      const message = { ...header, data: rowsOf(parts, this.props.decimals === "string") };
      [run.batches, run.hasShown] = [header.batchSerial, true];
      if (run.sink.rows(message.data)) this.#acknowledge(run);
      this.#emit("onData", message, run);
      if (isLast) this.#stop(run, message);
    }
  }

  #acknowledge(run: Run): void {
    if (++run.handled < WINDOW / 2) return;
    run.connection?.send(JSON.stringify({ messageType: "ACK", requestId: run.id, batches: run.handled }));
    run.handled = 0;
  }

  #opened(url: string): void {
    const { connectionTimeMs } = this.#link;
    this.#broadcast("onSocketOpen", { url, connectionTimeMs, query: (query: IBDQuery) => this.execQuery(query) });
    if (this.props.region === undefined) return;
    const logMessage = "`region` has no effect on Weir";
    this.#emit("onLogWarn", { messageType: "LOG_MESSAGE", requestId: null, logLevel: "LOG_WARN", logMessage });
  }

  /** A query that has shown nothing of itself can run again, unless it may write. */
  #closed(error: WeirError): void {
    const cutOff = [...this.#runs.values()].filter(run => run.connection);
    for (const run of cutOff) [run.connection, run.needsLogin] = [undefined, false];
    for (const run of cutOff) if (run.hasEnded) this.#runs.delete(run.id);
    if (error.status !== "CANCELLED") this.#broadcast("onSocketError", error);
    this.#broadcast("onSocketClose", undefined);
    for (const run of cutOff.filter(run => !run.hasEnded)) {
      const isUntouched = !run.hasShown && run.errors.length === 0;
      if (mayWrite(run.query)) this.#fail(run, new WeirError("UNDETERMINED", `${error.message}; ${IN_DOUBT}`));
      else if (isUntouched && isPassing(error) && run.sendings <= this.#link.retries) void this.#send(run);
      else this.#fail(run, error);
    }
  }

  #report(error: WeirError, run: Run | undefined): void {
    run?.errors.push(error);
    this.#emit("onLogError", error, run);
  }

  #fail(run: Run, cause: WeirError): void {
    this.#stop(run, undefined, WeirError.of(cause, cause.status, run.id));
  }

  /** The one place where a query ends. Without a last message from the server, it gets an empty one. */
  #stop(run: Run, last: IBDDataResponse | undefined, error?: WeirError): void {
    if (run.hasEnded) return;
    const { id: requestId, query, errors } = run;
    run.hasEnded = true;
    query.signal?.removeEventListener("abort", run.abort);
    if (run.connection) run.connection.send(cancellation(requestId));
    else if (this.#runs.get(requestId) === run) this.#runs.delete(requestId);
    if (error) this.#report(error, run);
    const serial = run.batches + 1;
    const empty = {
      messageType: "DATA",
      requestId,
      data: [],
      numOfRecords: 0,
      batchSerial: serial,
      totalBatches: serial,
    };
    this.#emit("onQueryFinished", last ?? empty, run);
    const isAborted = error && error.status !== "UNDETERMINED" && query.signal?.aborted;
    run.sink.end(isAborted ? (query.signal?.reason as Error) : errors[0]?.attach("errors", errors));
  }

  #broadcast(name: keyof IBDCallbacks, argument: unknown): void {
    const runs = [...this.#runs.values()];
    this.#emit(name, argument);
    for (const run of runs) if (!run.hasEnded) this.#call(run.query.callbacks, name, argument, run);
  }

  #emit(name: keyof IBDCallbacks, argument: unknown, run?: Run): void {
    const hadEnded = run?.hasEnded;
    this.#call(this.props.globalCallbacks, name, argument, run);
    if (run && run.hasEnded === hadEnded) this.#call(run.query.callbacks, name, argument, run);
  }

  #call(callbacks: IBDCallbacks | undefined, name: keyof IBDCallbacks, argument: unknown, run: Run | undefined): void {
    try {
      (callbacks?.[name] as ((argument: unknown) => void) | undefined)?.(argument);
    } catch (cause) {
      if (run && !run.hasEnded) {
        this.#fail(run, WeirError.of(cause, "CANCELLED"));
      } else {
        // No query can take it, and it must not break off the work on the others.
        queueMicrotask(() => {
          throw cause;
        });
      }
    }
  }
}

function cancellation(requestId: string): string {
  return JSON.stringify({ messageType: "CANCEL", requestId });
}

/** `crypto.randomUUID` is missing from pages without TLS, and an id is no secret. */
function newId(): string {
  const digit = (place: string) => Math.floor(place === "x" ? Math.random() * 16 : 8 + Math.random() * 4).toString(16);
  return "xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx".replace(/[xy]/g, digit);
}
