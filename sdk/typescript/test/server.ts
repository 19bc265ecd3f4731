/** A real `weir serve`, a real S3 and Glue from `moto_server`, and a proxy that can be cut. All on loopback. */

import { execFileSync, spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer, type AddressInfo, type Server, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

export const PASSWORD = "a long pass phrase";

const binary = resolve(process.env["WEIR"] ?? "../../target/debug/weir");

async function firstUrl(child: ChildProcess, output: Readable | null): Promise<string> {
  const failed = once(child, "exit").then(() => Promise.reject(new Error(`${child.spawnfile} ended at its start`)));
  const lines = createInterface(output as Readable);
  const found = new Promise<string>(resolve =>
    lines.on("line", line => /https?:\/\/[\d.:]+/.exec(line)?.forEach(resolve)),
  );
  return Promise.race([found, failed]);
}

export async function until(holds: () => boolean | Promise<boolean>): Promise<void> {
  while (!(await holds())) await sleep(10);
}

export class WeirServer {
  readonly folder = realpathSync(mkdtempSync(join(tmpdir(), "weir-sdk-")));
  /** What network callers may read. */
  readonly files = join(this.folder, "files");
  url = "http://127.0.0.1:0";
  #process: ChildProcess | undefined;

  private constructor(
    readonly flags: string[],
    readonly environment: Record<string, string>,
  ) {}

  static async start(flags: string[], environment: Record<string, string> = {}): Promise<WeirServer> {
    const server = new WeirServer(flags, environment);
    mkdirSync(server.files);
    after(async () => {
      await server.stop("SIGKILL");
      rmSync(server.folder, { recursive: true });
    });
    return server.resume();
  }

  /** On the same port. */
  async resume(): Promise<this> {
    const flags = ["serve", "--http", new URL(this.url).host, "--allow-path", this.files, ...this.flags];
    const env = { HOME: this.folder, ...this.environment };
    this.#process = spawn(binary, ["--data", join(this.folder, "data"), ...flags], {
      env,
      stdio: ["ignore", "pipe", "ignore"],
    });
    this.url = await firstUrl(this.#process, this.#process.stdout);
    return this;
  }

  async stop(signal: NodeJS.Signals): Promise<void> {
    if (this.#process?.kill(signal)) await once(this.#process, "exit");
  }

  get socketUrl(): string {
    return `${this.url.replace("http", "ws")}/ws`;
  }

  /** As the administrator. */
  run(...command: string[]): Buffer {
    return execFileSync(binary, ["--data", join(this.folder, "data"), ...command], {
      maxBuffer: Infinity,
      stdio: "pipe",
    });
  }

  sql(text: string): void {
    this.run("sql", "-s", text);
  }

  /** Rows `n` from 0, and `word`. */
  numbers(count: number): Buffer {
    const rows = `select unwrap(n) as n, "w"u || cast(n as Utf8) as word from as_table(ListMap(ListFromRange(0l, ${count}l), ($n) -> (<|n: just($n)|>)))`;
    return this.run("sql", "--format", "parquet", "-s", rows);
  }

  file(name: string, bytes: Buffer | string): string {
    writeFileSync(join(this.files, name), bytes);
    return join(this.files, name);
  }
}

export class Cloud {
  private constructor(readonly url: string) {}

  static async start(): Promise<Cloud> {
    const child = spawn("moto_server", ["-H", "127.0.0.1", "-p", "0"], { stdio: ["ignore", "ignore", "pipe"] });
    after(() => child.kill("SIGKILL"));
    return new Cloud(await firstUrl(child, child.stderr));
  }

  get environment(): Record<string, string> {
    return {
      AWS_ENDPOINT_URL: this.url,
      AWS_ACCESS_KEY_ID: "test",
      AWS_SECRET_ACCESS_KEY: "test",
      AWS_REGION: "us-east-1",
    };
  }

  async #call(service: string, path: string, method: string, body: Buffer | string, headers = {}): Promise<void> {
    const authorization = `AWS4-HMAC-SHA256 Credential=test/20300101/us-east-1/${service}/aws4_request, SignedHeaders=host, Signature=0`;
    const init = { method, body: new Uint8Array(Buffer.from(body)), headers: { authorization, ...headers } };
    const response = await fetch(`${this.url}/${path}`, init);
    if (!response.ok) throw new Error(await response.text());
  }

  async put(url: string, bytes: Buffer): Promise<void> {
    const path = url.replace("s3://", "");
    await this.#call("s3", path.replace(/\/.*/, ""), "PUT", "");
    await this.#call("s3", path, "PUT", bytes);
  }

  /** Of Parquet files, in a new database of Glue. */
  async table(DatabaseName: string, Name: string, Location: string): Promise<void> {
    const SerdeInfo = { SerializationLibrary: "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe" };
    await this.#glue("CreateDatabase", { DatabaseInput: { Name: DatabaseName } });
    await this.#glue("CreateTable", { DatabaseName, TableInput: { Name, StorageDescriptor: { Location, SerdeInfo } } });
  }

  #glue(action: string, request: object): Promise<void> {
    const headers = { "x-amz-target": `AWSGlue.${action}`, "content-type": "application/x-amz-json-1.1" };
    return this.#call("glue", "", "POST", JSON.stringify(request), headers);
  }
}

export async function listen(server: Server): Promise<string> {
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

export class Proxy {
  url = "";
  /** Bytes from the server. */
  received = 0;
  readonly #sockets: Socket[] = [];

  static async to(target: WeirServer): Promise<Proxy> {
    const proxy = new Proxy();
    const server = createServer(near => {
      const far = connect(Number(new URL(target.url).port), "127.0.0.1");
      for (const [from, to] of [
        [near, far],
        [far, near],
      ] as const)
        from.on("error", () => to.destroy()).pipe(to);
      far.on("data", bytes => (proxy.received += bytes.length));
      proxy.#sockets.push(near, far);
    });
    after(() => proxy.cut());
    proxy.url = await listen(server);
    return proxy;
  }

  cut(): void {
    for (const socket of this.#sockets.splice(0)) socket.destroy();
  }

  /** The connections stay open, and carry nothing more. */
  freeze(): void {
    for (const socket of this.#sockets) socket.unpipe().pause();
  }
}
