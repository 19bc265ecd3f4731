// Times the query on standard input, for `bench/run`: node bench.js parse|promise|rows URL

import { once } from "node:events";
import { performance } from "node:perf_hooks";
import { argv, stdin, stdout } from "node:process";
import { json } from "node:stream/consumers";
import { Weir } from "weir-sdk";
import { WebSocket } from "ws";

const [way, url] = argv.slice(2);
const query = await json(stdin);

/** Only the parsing is timed, of the messages that BoilingData's own SDK would get. */
async function parse() {
  const [socket, texts] = [new WebSocket(`${url}/ws`), []];
  await once(socket, "open");
  socket.send(JSON.stringify(query));
  await new Promise(resolve =>
    socket.on("message", bytes => {
      const serials = /"batchSerial":(\d+),"totalBatches":(\d+)/.exec(bytes.subarray(0, 200).toString());
      if (serials) texts.push(bytes.toString());
      if (serials && serials[1] === serials[2]) resolve();
    }),
  );
  socket.close();
  const start = performance.now();
  const rows = texts.map(text => JSON.parse(text)).reduce((rows, { data }) => rows + data.length, 0);
  return {
    rows,
    seconds: (performance.now() - start) / 1000,
    bytes: texts.reduce((sum, text) => sum + text.length, 0),
  };
}

async function throughSdk() {
  const weir = new Weir({ endpointUrl: url });
  await weir.connect();
  const start = performance.now();
  let [rows, first] = [0, undefined];
  if (way === "promise") rows = (await weir.execQueryPromise(query)).length;
  else for await (const row of weir.rows(query)) if (row && rows++ === 0) first = performance.now();
  const timing = { rows, seconds: (performance.now() - start) / 1000, firstSeconds: (first - start) / 1000 };
  await weir.close();
  return timing;
}

stdout.write(JSON.stringify(await (way === "parse" ? parse() : throughSdk())));
