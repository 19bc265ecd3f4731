/** One socket, from its opening to its close. It notices a server that has gone silent. */

import { WeirError } from "./error.js";
import type { ErrorMessage } from "./types.js";

export interface Message {
  messageType?: string;
  requestId?: string | null;
  logLevel?: string;
}

export interface Login {
  username?: string | undefined;
  password?: string | undefined;
  token?: string | undefined;
}

export interface Welcome {
  token?: string;
  expiresInSeconds?: number;
}

export interface Listener {
  message(message: Message): void;
  /** Comes once. */
  closed(error: WeirError): void;
  /** Whether anything waits for the server. */
  isWaiting(): boolean;
}

export interface Place {
  url: string;
  ca: string | undefined;
  timeoutMs: number;
}

/** Silence is counted in ticks, since a busy event loop delays messages but skips ticks. */
const TICKS = 4;

const host = globalThis as {
  process?: { versions?: { node?: string }; env?: Partial<Record<string, string>> };
  location?: { origin: string };
};

export const isNode = host.process?.versions?.node !== undefined && !("document" in host);

export function socketUrl(endpoint: string | undefined): string {
  const given = endpoint ?? host.process?.env?.["WEIR_HTTP"] ?? host.location?.origin;
  if (!given) throw new WeirError("BAD_REQUEST", "give `endpointUrl`: the address that `weir serve --http` prints");
  let url: URL | undefined;
  try {
    url = new URL(given.includes("://") ? given.replace(/^http/i, "ws") : `ws://${given}`);
  } catch {
    // The error would repeat the address, which may hold a secret.
  }
  if (url?.protocol !== "ws:" && url?.protocol !== "wss:") {
    throw new WeirError("BAD_REQUEST", "`endpointUrl` must look like http[s]://HOST:PORT or ws[s]://HOST:PORT/ws");
  } else if (url.username || url.password) {
    throw new WeirError("BAD_REQUEST", "a password does not belong in `endpointUrl`; use `username` and `password`");
  }
  if (url.pathname === "/") url.pathname = "/ws";
  return url.href;
}

type Opener = (place: Place) => WebSocket;

/** Node's own WebSocket is missing before version 22, and takes no certificate. */
export async function opener(): Promise<Opener> {
  if (!isNode) return ({ url }) => new WebSocket(url);
  const { WebSocket: NodeSocket } = await import("ws");
  const options = { maxPayload: 0, perMessageDeflate: false, skipUTF8Validation: true };
  return ({ url, ca }) => new NodeSocket(url, { ...options, ca }) as unknown as WebSocket;
}

export class Connection {
  /** Settles when the socket has closed. */
  readonly ended: Promise<void>;
  readonly #socket: WebSocket & { terminate?: () => void };
  readonly #listener: Listener;
  readonly #timer: ReturnType<typeof setInterval>;
  #logins: { resolve: (welcome: Welcome) => void; reject: (error: WeirError) => void }[] = [];
  #unsent: string[] = [];
  #silentTicks = 0;
  /** Why it is ending. */
  #failure: WeirError | undefined;
  #hasEnded = false;
  #noteEnded = (): void => undefined;

  constructor(open: Opener, place: Place, listener: Listener) {
    const socket = (this.#socket = open(place));
    const lost = (why: string) => new WeirError("UNAVAILABLE", `no connection to ${new URL(place.url).host}: ${why}`);
    this.#listener = listener;
    this.ended = new Promise(resolve => (this.#noteEnded = resolve));
    socket.onopen = () => this.#unsent.splice(0).forEach(text => socket.send(text));
    socket.onmessage = ({ data }) => this.#receive(data as string);
    socket.onerror = event => {
      const why = (event as { message?: string }).message ?? "it is not running, or refuses this page's origin";
      const status = { "401": "UNAUTHENTICATED", "403": "UNAUTHORIZED" }[/response: (\d+)/.exec(why)?.[1] ?? ""];
      this.#failure ??= status ? new WeirError(status, lost(why).message) : lost(why);
    };
    socket.onclose = ({ reason }) => this.#end(this.#failure ?? lost(reason || "the socket closed"));
    this.#timer = setInterval(() => {
      this.#silentTicks = this.#logins.length > 0 || listener.isWaiting() ? this.#silentTicks + 1 : 0;
      if (this.#silentTicks === TICKS / 2) this.send('{"messageType":"PING"}');
      if (this.#silentTicks > TICKS || this.#failure)
        this.#abandon(this.#failure ?? lost(`no answer in ${place.timeoutMs} ms`));
    }, place.timeoutMs / TICKS);
  }

  get isUsable(): boolean {
    return !this.#hasEnded && this.#failure === undefined;
  }

  send(text: string): void {
    if (this.#socket.readyState === this.#socket.CONNECTING) this.#unsent.push(text);
    else if (this.#socket.readyState === this.#socket.OPEN) this.#socket.send(text);
  }

  logIn(login: Login): Promise<Welcome> {
    return new Promise((resolve, reject) => {
      if (this.#hasEnded) throw this.#failure ?? new WeirError("UNAVAILABLE", "the socket closed");
      this.#logins.push({ resolve, reject });
      this.send(JSON.stringify({ messageType: "LOGIN", ...login }));
    });
  }

  /** A server that does not answer is left at the next tick. */
  close(why: WeirError): Promise<void> {
    this.#failure ??= why;
    this.#socket.close(1000);
    return this.ended;
  }

  #receive(text: string): void {
    this.#silentTicks = 0;
    if (!this.isUsable) return;
    let message: Message;
    try {
      message = { ...(JSON.parse(text) as Message) };
    } catch (cause) {
      this.#abandon(new WeirError("INTERNAL_ERROR", "the server sent a message that is not JSON", { cause }));
      return;
    }
    if (message.messageType === "LOGGED_IN") {
      this.#logins.shift()?.resolve(message as Welcome);
    } else if (message.logLevel === "ERROR" && message.requestId === null) {
      // It is about the socket, which the server now closes.
      const { status, logMessage } = message as ErrorMessage;
      this.#failure = new WeirError(status, logMessage);
    } else if (message.messageType !== "PONG") {
      this.#listener.message(message);
    }
  }

  #abandon(why: WeirError): void {
    if (this.#socket.terminate) this.#socket.terminate();
    else this.#socket.close();
    this.#end(why);
  }

  #end(why: WeirError): void {
    if (this.#hasEnded) return;
    this.#hasEnded = true;
    this.#failure = why;
    clearInterval(this.#timer);
    this.#noteEnded();
    for (const { reject } of this.#logins.splice(0)) reject(why);
    this.#listener.closed(why);
  }
}
