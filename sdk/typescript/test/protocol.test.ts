/** The WebSocket API, with no SDK. */

import assert from "node:assert/strict";
import { on, once } from "node:events";
import { after, test } from "node:test";
import { WebSocket } from "ws";
import { PASSWORD, WeirServer, until } from "./server.js";

interface Message {
  messageType: string;
  requestId: string | null;
  logLevel?: string;
  logMessage?: string;
  status?: string;
  batchSerial?: number;
  totalBatches?: number;
  data?: unknown[];
}

class Socket {
  readonly #messages;

  private constructor(readonly raw: WebSocket) {
    this.#messages = on(raw, "message");
  }

  static async open(url: string, headers: Record<string, string> = {}): Promise<Socket> {
    const socket = new Socket(new WebSocket(url, { headers }));
    await once(socket.raw, "open");
    after(() => socket.raw.terminate());
    return socket;
  }

  send(message: object | string): void {
    this.raw.send(typeof message === "string" ? message : JSON.stringify(message));
  }

  async next(): Promise<Message> {
    const text = String(((await this.#messages.next()).value as [Buffer])[0]);
    return JSON.parse(text) as Message;
  }

  /** The messages up to a query's ending. */
  async ask(message: object): Promise<Message[]> {
    this.send(message);
    const all = [await this.next()];
    while (!all.at(-1)?.batchSerial || all.at(-1)?.batchSerial !== all.at(-1)?.totalBatches)
      all.push(await this.next());
    return all;
  }

  async status(message: object): Promise<string | undefined> {
    return (await this.ask(message)).find(own => own.logLevel === "ERROR")?.status;
  }
}

const server = await WeirServer.start(["--anonymous"]);
const endless = (own: WeirServer) => ({
  sql: "SELECT * FROM parquet_scan('s3://KEY')",
  keys: Array<string>(5000).fill(own.file("many.parquet", own.numbers(20_000))),
});

test("numbers are bare, and the timings come before the ending", async () => {
  const [socket, texts] = [await Socket.open(server.socketUrl), [] as string[]];
  socket.raw.on("message", (bytes: Buffer) => texts.push(String(bytes)));
  const all = await socket.ask({ sql: "SELECT 9007199254740993 AS i, [CAST('1.25' AS DECIMAL(30, 2))] AS d" });
  assert.deepEqual([all.at(-2)?.messageType, all.at(-1)?.requestId], ["INFO", "reqIdNotFound"]);
  assert.ok(texts.join().includes('"numOfRecords":1,"data":[{"i":9007199254740993,"d":[1.25]}]}'), texts.join());
});

test("bad messages get errors, and the socket goes on", async () => {
  const socket = await Socket.open(server.socketUrl);
  for (const text of ["", "[]", "{", "[".repeat(100_000), '{"messageType":"DANCE"}']) {
    socket.send(text);
    assert.equal((await socket.next()).status, "BAD_REQUEST");
  }
  for (const fields of [
    { sql: 1 },
    { sql: null },
    { keys: "a" },
    { scanCursor: -1 },
    { window: 0 },
    { requestId: 7 },
    { layout: "x" },
  ]) {
    assert.equal(await socket.status({ sql: "SELECT 1", ...fields }), "BAD_REQUEST");
  }
  assert.equal(await socket.status({ sql: "SELECT 1", outputs: [{ outputType: "S3" }] }), "UNSUPPORTED");
  assert.equal(await socket.status({ sql: "SELECT 1", jsHooks: {}, keys: [], callbacks: {} }), undefined);
});

test("a message over the limit closes its socket", async () => {
  const socket = await Socket.open(server.socketUrl);
  socket.raw.on("error", () => undefined);
  socket.send("x".repeat(17 << 20));
  await new Promise(resolve => socket.raw.on("close", resolve));
  assert.equal(await (await Socket.open(server.socketUrl)).status({ sql: "SELECT 1" }), undefined);
});

test("a cancelled query ends once, with its serials in order", async () => {
  const socket = await Socket.open(server.socketUrl);
  socket.send({ ...endless(server), requestId: "a", window: 2 });
  while ((await socket.next()).batchSerial !== 2);
  const rest = await socket.ask({ messageType: "CANCEL", requestId: "a" });
  assert.deepEqual(
    rest.slice(-2).map(own => own.status ?? own.batchSerial),
    ["CANCELLED", 3],
  );
  socket.send({ messageType: "PING" });
  assert.equal((await socket.next()).messageType, "PONG");
});

test("limits hold, and closing a socket stops its work", async () => {
  const own = await WeirServer.start(["--anonymous", "--max-requests", "1", "--max-sessions", "2"]);
  const query = endless(own);
  const [first, second] = [await Socket.open(own.socketUrl), await Socket.open(own.socketUrl)];
  await assert.rejects(Socket.open(own.socketUrl), /429/);
  first.send(query);
  await first.next();
  first.raw.pause();
  assert.equal(await second.status({ sql: "SELECT 1" }), "OVERLOADED");
  first.raw.terminate();
  await until(async () => (await second.status({ sql: "SELECT 1" })) === undefined);
  const [[code]] = await Promise.all([once(second.raw, "close") as Promise<[number]>, own.stop("SIGTERM")]);
  assert.equal(code, 1001);
});

test("a query that its client stalls runs out of time", async () => {
  const own = await WeirServer.start(["--anonymous", "--max-query-time", "1s"]);
  assert.equal(await (await Socket.open(own.socketUrl)).status({ ...endless(own), window: 1 }), "TIMEOUT");
});

test("a wrong password in a header gets a warning where no login is needed", async () => {
  const socket = await Socket.open(server.socketUrl, { authorization: `Basic ${btoa("ann:wrong")}` });
  const [first] = await socket.ask({ sql: "SELECT 1" });
  assert.equal(first?.logLevel, "LOG_WARN");
  assert.match(first.logMessage ?? "", /going on without a login/);
});

test("each way to log in, and to be refused", async () => {
  const own = await WeirServer.start([]);
  own.sql(`create user ann password '${PASSWORD}'; grant connect on \`/local\` to ann`);
  const [socket, query] = [await Socket.open(own.socketUrl), { sql: "SELECT 1" }];
  assert.equal(await socket.status(query), "UNAUTHENTICATED");
  socket.send({ messageType: "LOGIN", username: "ann", password: PASSWORD });
  const { token } = (await socket.next()) as Message & { token: string };
  for (const authorization of [`Bearer ${token}`, `Basic ${btoa(`ann:${PASSWORD}`)}`]) {
    assert.equal(await (await Socket.open(own.socketUrl, { authorization })).status(query), undefined);
  }
  await assert.rejects(Socket.open(`${own.socketUrl}?token=x`), /401/);
  await assert.rejects(Socket.open(`${own.socketUrl}?password=x`), /400/);
  await assert.rejects(Socket.open(`${own.socketUrl}?token=${token}`, { origin: "http://elsewhere.example" }), /403/);
  const stranger = await Socket.open(own.socketUrl);
  stranger.send({ sql: "x".repeat(100_000) });
  assert.equal((await once(stranger.raw, "close"))[0], 1008);
  own.sql("drop user ann");
  assert.equal(await socket.status(query), "UNAUTHENTICATED");
});
