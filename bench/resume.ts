// The benchmark of long jobs: a first start tokenizes its chats, and a resume finds them in the cache of rows.

import { spawnSync } from "node:child_process";
import { appendFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { mobyDick } from "../src/generated/moby-dick.ts";
import { BenchError, type Figure, whole } from "./figures.ts";
import { paragraphs } from "./growth.ts";
import { scratchPath } from "./whole-run.ts";

/** The built runner, since threads cannot load TypeScript. */
const MAIN = fileURLToPath(new URL("../dist/server-runner/main.js", import.meta.url));
const PRINT_PEAK = 'data:text/javascript,process.on("exit",()=>console.error("peak",process.resourceUsage().maxRSS))';

/** Gives the peak memory in megabytes. */
function runner(...args: string[]): number {
  const env = { ...process.env, XDG_CACHE_HOME: scratchPath("cache") };
  const { status, stderr } = spawnSync(process.execPath, ["--import", PRINT_PEAK, MAIN, ...args], { env });
  if (status !== 0) throw new BenchError(`runner ${args.join(" ")} failed:\n${stderr}`);
  return (1024 * Number(/peak (\d+)\s*$/.exec(`${stderr}`)?.[1])) / 1e6;
}

function startAndResume(rows: number, tokenizer: string): { seconds: number; megabytes: number }[] {
  const [data, out] = [scratchPath(`${rows}.jsonl`), scratchPath(`run-${rows}`)];
  const source = paragraphs();
  for (let row = 0; row < rows; row++) {
    const roles = ["user", "assistant", "user", "assistant"];
    const messages = roles.map((role) => ({ role, content: source.next().value.slice(0, 250) }));
    appendFileSync(data, `${JSON.stringify({ messages })}\n`);
  }
  const job = ["sft", "--model", "nano", "--tokenizer", tokenizer, "--train-data", data, "--out", out];
  return [1, 2].map((steps) => {
    const began = Date.now();
    const megabytes = runner(...job, "--batch-size", "1", "--tune", "off", "--max-steps", `${steps}`);
    // Each start takes one step, which is the last thing that it logs.
    const seconds = (statSync(join(out, "metrics.jsonl")).mtimeMs - began) / 1000;
    console.error(`${whole(rows)} rows, step ${steps}: ${seconds.toFixed(1)} s, ${whole(megabytes)} MB`);
    return { seconds, megabytes };
  });
}

export function resumeTime(rows: number): Figure[] {
  const [book, tokenizer] = [scratchPath("book.txt"), scratchPath("tokenizer")];
  appendFileSync(book, mobyDick);
  runner("tokenize", "--train-data", book, "--vocab-size", "4096", "--out", tokenizer);
  const [small, large] = [rows / 10, rows].map((count) => startAndResume(count, tokenizer));
  const names = ["A first start", "A resume"];
  return [
    ...names.map(
      (name, i): Figure => ({
        what: `${name} on ${whole(rows)} chats: time to its first step`,
        value: large[i].seconds,
        unit: " s",
      }),
    ),
    { what: "  the resume is sooner by", value: large[0].seconds / large[1].seconds, unit: "x", atLeast: 5 },
    ...names.flatMap((name, i): Figure[] => [
      { what: `${name}: peak memory`, value: large[i].megabytes, unit: " MB" },
      {
        what: `  over that for ${whole(rows / 10)} chats`,
        value: large[i].megabytes / small[i].megabytes,
        unit: "x",
        atMost: 1.5,
      },
    ]),
  ];
}
