/** The way to the server: a connection that is logged in, made when it is needed and tried again when it fails. */

import { Connection, opener, socketUrl, type Login, type Message } from "./connection.js";
import { WeirError } from "./error.js";
import type { IBoilingData } from "./types.js";

export interface LinkListener {
  opened(url: string): void;
  message(message: Message): void;
  /** Only for a connection that had opened. */
  closed(error: WeirError): void;
  /** An attempt to connect has failed. */
  failed(error: WeirError): void;
  isWaiting(): boolean;
}

const FIRST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 5000;

export function isPassing(error: WeirError): boolean {
  return error.status === "UNAVAILABLE";
}

export class Link {
  readonly retries: number;
  connectionTimeMs = 0;
  /** What a password was last traded for. */
  token: string | undefined;
  readonly #options: IBoilingData;
  readonly #listener: LinkListener;
  #connection: Connection | undefined;
  #isOpen = false;
  #readying: Promise<Connection> | undefined;
  /** When to log in again. */
  #renewAt = Infinity;
  #closing = new AbortController();

  constructor(options: IBoilingData, listener: LinkListener) {
    this.#options = options;
    this.#listener = listener;
    this.retries = options.retries ?? 5;
  }

  /** Calls that overlap share one attempt. */
  ready(): Promise<Connection> {
    const readying = (this.#readying ??= this.#persist(this.#closing.signal).finally(() => {
      if (this.#readying === readying) this.#readying = undefined;
    }));
    return readying;
  }

  /** Whether the next {@link ready} can get a new token, as it then does. */
  renew(): boolean {
    const { token, username } = this.#options;
    if (typeof token !== "function" && username === undefined) return false;
    this.#renewAt = 0;
    return true;
  }

  async close(why: WeirError): Promise<void> {
    this.#closing.abort(why);
    [this.#closing, this.#readying] = [new AbortController(), undefined];
    await this.#connection?.close(why);
  }

  async #persist(closing: AbortSignal): Promise<Connection> {
    for (let attempt = 0; ; attempt++) {
      try {
        return await this.#attempt(closing);
      } catch (cause) {
        closing.throwIfAborted();
        const error = WeirError.of(cause, "BAD_REQUEST");
        this.#listener.failed(error);
        if (attempt >= this.retries || !isPassing(error)) throw error;
        await pause(Math.min(FIRST_PAUSE_MS * 2 ** attempt, LONGEST_PAUSE_MS) * (0.75 + Math.random() / 2), closing);
      }
    }
  }

  async #attempt(closing: AbortSignal): Promise<Connection> {
    const live = this.#connection;
    if (live?.isUsable && this.#isOpen) {
      if (Date.now() >= this.#renewAt) await this.#logIn(live, await this.#login());
      return live;
    }
    const { endpointUrl, endpoint, ca, timeoutMs = 30_000 } = this.#options;
    const [url, start] = [socketUrl(endpointUrl ?? endpoint), performance.now()];
    const [open, login] = await Promise.all([
      opener(),
      this.#login(),
      live?.close(new WeirError("UNAVAILABLE", "the socket closed")),
    ]);
    closing.throwIfAborted();
    const connection = (this.#connection = new Connection(
      open,
      { url, ca, timeoutMs },
      {
        message: message => this.#listener.message(message),
        isWaiting: () => this.#listener.isWaiting(),
        closed: error => {
          const wasOpen = this.#isOpen;
          this.#isOpen = false;
          if (wasOpen) this.#listener.closed(error);
        },
      },
    ));
    await this.#logIn(
      connection,
      (login.token ?? login.username) ? login : { token: new URL(url).searchParams.get("token") ?? undefined },
    );
    if (!connection.isUsable) throw new WeirError("UNAVAILABLE", "the socket closed as it opened");
    this.#isOpen = true;
    this.connectionTimeMs = performance.now() - start;
    this.#listener.opened(url);
    return connection;
  }

  async #login(): Promise<Login> {
    const { username, password, token, authcontext, mfa } = this.#options;
    if (mfa !== undefined) throw new WeirError("UNSUPPORTED", "`mfa` is not supported; use a password or a token");
    if (token !== undefined) return { token: typeof token === "function" ? await token() : token };
    if (username) return { username, password };
    return typeof authcontext?.idToken === "string" ? { token: authcontext.idToken } : {};
  }

  async #logIn(connection: Connection, login: Login): Promise<void> {
    const { token, expiresInSeconds = Infinity } = await connection.logIn(login);
    this.token = token ?? login.token;
    this.#renewAt = Date.now() + expiresInSeconds * 500;
  }
}

function pause(milliseconds: number, closing: AbortSignal): Promise<void> {
  return new Promise(resolve => {
    const end = () => {
      clearTimeout(timer);
      closing.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, milliseconds);
    closing.addEventListener("abort", end);
  });
}
