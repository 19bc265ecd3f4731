// Compiles the sources twice, as ES modules and as CommonJS.

import { execFileSync } from "node:child_process";
import { rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { execPath } from "node:process";

const compiler = createRequire(import.meta.url).resolve("typescript/lib/tsc.js");
const compile = (...flags) => execFileSync(execPath, [compiler, ...flags], { stdio: "inherit" });

rmSync("dist", { recursive: true, force: true });
compile("--outDir", "dist/esm");
compile("--outDir", "dist/cjs", "--module", "commonjs", "--noCheck");
writeFileSync("dist/cjs/package.json", '{ "type": "commonjs", "browser": { "ws": false } }\n');
