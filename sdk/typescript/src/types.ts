/** Options and messages. The names that start with `I` are those of BoilingData's SDK. */

import type { WeirError } from "./error.js";

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- only the caller knows the columns of a query
export type Row = Record<string, any>;

export type Scalar = string | number | bigint | boolean | Date | null;
export type Parameter = Scalar | readonly Scalar[];
/** For a List, a Struct or Json, YQL takes arrays and objects too. */
export type YqlParameter = Scalar | readonly YqlParameter[] | { readonly [member: string]: YqlParameter };
export type LogLevel = "trace" | "debug" | "info" | "warn" | "error" | "fatal";
export type BDAWSRegion = string;

export const EEngineTypes = { DUCKDB: "DUCKDB", SQLITE: "SQLITE", YQL: "YQL" } as const;
export type EEngineTypes = keyof typeof EEngineTypes;
export const EMessageTypes = { SQL_QUERY: "SQL_QUERY" } as const;
export type EMessageTypes = keyof typeof EMessageTypes;

export interface IBoilingData {
  /** What `weir serve --http` prints, or its `ws[s]://` form. By default `$WEIR_HTTP`, or in a page its own origin. */
  endpointUrl?: string | undefined;
  /** The same as `endpointUrl`. */
  endpoint?: string | undefined;
  username?: string | undefined;
  password?: string | undefined;
  /** In place of a password. A function is asked at each connection, and again when its token is refused. */
  token?: string | (() => string | Promise<string>) | undefined;
  /** Its `idToken` is a token, as from {@link Weir.getCachedAuthContext}. */
  authcontext?: { idToken?: unknown; accessToken?: unknown; refreshToken?: unknown } | undefined;
  /** In Node, the certificates to trust, as PEM. */
  ca?: string | undefined;
  /** At `debug` or `trace`, the server reports each key as it ends. The SDK itself prints nothing. */
  logLevel?: LogLevel | undefined;
  globalCallbacks?: IBDCallbacks | undefined;
  /** How often a connection is tried again, and a query that had no rows yet is sent again. 5 by default. */
  retries?: number | undefined;
  /** A server that is silent for this long, though it was asked, counts as gone. 30,000 by default. */
  timeoutMs?: number | undefined;
  /** `auto`, the default, gives a number if that has the same digits, and else a string. */
  decimals?: "auto" | "string" | undefined;
  /** Gives a warning: the server's own settings say where its buckets are. */
  region?: BDAWSRegion | undefined;
  /** Refused. */
  mfa?: number | undefined;
}

/** Refused: Weir runs no JavaScript. */
export type IJsHooks = Partial<
  Record<"initFunc" | "headerFunc" | "batchFunc" | "footerFunc" | "finalFunc", (...parts: never[]) => unknown>
>;

export interface IBDQuery {
  sql: string;
  /** The statement runs once for each, with it in place of `s3://KEY`. */
  keys?: readonly string[] | undefined;
  /** An array for `?` and `$1`, or an object for `$name`. YQL takes only the object, and must DECLARE each name. */
  parameters?: readonly Parameter[] | Readonly<Record<string, YqlParameter>> | undefined;
  signal?: AbortSignal | undefined;
  requestId?: string | undefined;
  callbacks?: IBDCallbacks | undefined;
  /** Rows to pass over, in each key's result. */
  scanCursor?: number | undefined;
  /** How bytes arrive. By default as text, and it is an error if they are not UTF-8. */
  binary?: "unicode" | "base64" | "escaped" | undefined;
  /** They come back in {@link QueryInfo}. */
  tags?: readonly { name: string; value: string }[] | undefined;
  /** `DUCKDB`, the default, only reads. `YQL` runs a script, as `weir sql` does. */
  engine?: EEngineTypes | undefined;
  /** Refuses YQL that would change anything, and so lets it be sent again if the socket drops. */
  readOnly?: boolean | undefined;
  /** Gives the plans of YQL, and runs nothing. */
  explain?: boolean | undefined;
  /** Cuts each result set of YQL short. The script still runs to its end. */
  maxRows?: number | undefined;
  splitAccess?: boolean | undefined;
  splitSizeMB?: number | undefined;
  jsHooks?: IJsHooks | undefined;
  bdStsToken?: string | undefined;
  shareInfo?: unknown;
}

export type Script = Omit<IBDQuery, "engine" | "keys" | "scanCursor">;

export interface Column {
  name: string;
  /** As YQL spells it, such as `Int64?`. */
  type: string;
}

export interface ResultSet {
  columns: Column[];
  rows: Row[];
  /** Whether it had more than `maxRows`. */
  truncated: boolean;
}

export interface ScriptResult {
  resultSets: ResultSet[];
  writtenRows: number;
  deletedRows: number;
  /** With `explain`, one for each step. */
  plans: string[];
  queryTimeMs: number;
}

/** In YQL, it comes before the rows of each result set. */
export interface ResultSetMessage {
  messageType: "RESULT_SET";
  requestId: string;
  index: number;
  columns: Column[];
}

export interface ResultSetEndMessage {
  messageType: "RESULT_SET_END";
  requestId: string;
  index: number;
  truncated: boolean;
}

/** A request, as it is sent. */
export interface IBDDataQuery extends Omit<IBDQuery, "signal" | "callbacks" | "jsHooks"> {
  messageType: "SQL_QUERY";
  requestId: string;
}

export interface IBDDataResponse<T = Row> {
  messageType: "DATA";
  requestId: string;
  data: T[];
  numOfRecords: number;
  /** From 1. Only in a query's last message is it equal to `totalBatches`. */
  batchSerial: number;
  totalBatches: number;
  /** Weir never sends these. */
  subBatchSerial?: number;
  totalSubBatches?: number;
  splitSerial?: number;
  totalSplitSerials?: number;
}

export interface LogMessage {
  messageType: "LOG_MESSAGE";
  requestId: string | null;
  logLevel: "ERROR" | "LOG_WARN" | "LOG_INFO" | "LOG_DEBUG";
  logMessage: string;
}

export interface ErrorMessage extends LogMessage {
  logLevel: "ERROR";
  /** One of YDB's statuses, such as `SCHEME_ERROR`, or `UNAUTHENTICATED`. */
  status: string;
  /** The key that failed. The others go on. */
  key?: string | undefined;
  position?: { line: number; column: number } | undefined;
}

export interface QueryInfo {
  /** How long the socket took to open and log in. */
  connectionTimeMs: number;
  queueTimeMs: number;
  planningTimeMs: number;
  firstRowsTimeMs: number | null;
  executionTimeMs: number;
  queryTimeMs: number;
  keys: number;
  failedKeys: number;
  rows: number;
  files: number;
  requests: number;
  readBytes: number;
  cachedBlocks: number;
  decodedBlocks: number;
  tags: { name: string; value: string }[] | null;
  /** These three are only for YQL. */
  writtenRows?: number;
  deletedRows?: number;
  plans?: string[];
}

export interface InfoMessage {
  messageType: "INFO";
  requestId: string;
  info: QueryInfo;
}

export interface DatasetMessage {
  messageType: "LAMBDA_EVENT";
  /** Null if no query of this client caused it. */
  requestId: string | null;
  lambdaEvent: { dataset: string; status: "warmingUp" | "warm" | "shutdown" };
}

export interface ISocketInstance {
  readonly url: string;
  readonly connectionTimeMs: number;
  query(query: IBDQuery): Promise<void>;
}

/** The client's run before a query's own. One that throws fails the query. */
export interface IBDCallbacks {
  onRequest?: ((request: IBDDataQuery) => void) | undefined;
  onData?: ((message: IBDDataResponse) => void) | undefined;
  onResultSet?: ((message: ResultSetMessage) => void) | undefined;
  onResultSetEnd?: ((message: ResultSetEndMessage) => void) | undefined;
  /** Exactly once for each query, after its errors if it has any. */
  onQueryFinished?: ((last: IBDDataResponse) => void) | undefined;
  onLambdaEvent?: ((message: DatasetMessage) => void) | undefined;
  onInfo?: ((message: InfoMessage) => void) | undefined;
  onLogError?: ((error: WeirError) => void) | undefined;
  onLogWarn?: ((message: LogMessage) => void) | undefined;
  onLogInfo?: ((message: LogMessage) => void) | undefined;
  onLogDebug?: ((message: LogMessage) => void) | undefined;
  onSocketOpen?: ((socket: ISocketInstance) => void) | undefined;
  onSocketClose?: (() => void) | undefined;
  onSocketError?: ((error: WeirError) => void) | undefined;
  unknown?: ((message: unknown) => void) | undefined;
}

export function isDataResponse(message: unknown): message is IBDDataResponse {
  return typeof message === "object" && message !== null && "messageType" in message && message.messageType === "DATA";
}
