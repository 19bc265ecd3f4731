// Builds the page into crates/web/assets. That is committed, so that building Weir needs no Node.
// With --check it writes nothing, and fails unless the files there are what the sources build.

import { build } from "esbuild";
import { readFileSync, writeFileSync } from "node:fs";
import { argv } from "node:process";

const { outputFiles } = await build({
  entryPoints: [{ in: "src/main.ts", out: "console" }, "src/console.css", "src/index.html", "src/icon.svg"],
  outdir: "../crates/web/assets",
  loader: { ".html": "copy", ".svg": "copy" },
  banner: { js: "// Built from console/ by `npm run build`.", css: "/* Built from console/ by `npm run build`. */" },
  bundle: true,
  minify: true,
  lineLimit: 200,
  format: "esm",
  target: "es2022",
  // The SDK asks for it only in Node.
  external: ["ws"],
  write: false,
});

for (const { path, contents } of outputFiles) {
  if (!argv.includes("--check")) writeFileSync(path, contents);
  else if (!readFileSync(path).equals(contents)) throw new Error(`${path} is stale: run \`npm run build\` in console/`);
}
