// What the server's archive runs: the suite, the same work beside PyTorch, and the kernel tests, within a time limit.
// The report is written after each part, so a run that is cut short leaves what it had.

import { spawn } from "node:child_process";
import { writeFileSync } from "node:fs";
import { availableParallelism, cpus } from "node:os";
import { resolve } from "node:path";
import { parseArgs } from "node:util";
import { pythonWithTorch } from "../bench/contenders/pytorch.ts";

const REPORT = resolve("report.md");
const LOG = resolve("progress.log");
/** A part's longest output in the report. Of more, the end is kept. */
const MOST_LINES = 120;

interface Part {
  title: string;
  /** Node's. */
  args: string[];
  /** The most of the time left that it may take, so that a part which hangs does not cost the rest. */
  share: number;
}

/** Resolves to what went wrong, if anything did, and to the output worth pasting. */
function runPart({ args }: Part, seconds: number): Promise<{ problem?: string; output: string }> {
  const env = { ...process.env, NO_COLOR: "1" };
  const child = spawn(process.execPath, args, { env, stdio: ["ignore", "pipe", "pipe"], detached: true });
  // Its own process group, so that its workers end with it.
  const end = (): void => void (child.pid && process.kill(-child.pid, "SIGKILL"));
  process.on("exit", end);
  let [results, everything, isLate] = ["", "", false];
  const timer = setTimeout(() => {
    isLate = true;
    end();
  }, 1000 * seconds);
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding("utf8").on("data", (text: string) => {
      if (stream === child.stdout) results += text;
      everything += text;
      process.stderr.write(text);
      writeFileSync(LOG, text, { flag: "a" });
    });
  }
  return new Promise((done) =>
    child.on("close", (status) => {
      clearTimeout(timer);
      process.off("exit", end);
      const problem = isLate ? "ran out of time" : status === 0 ? undefined : "failed";
      done({ problem, output: problem ? everything : results });
    }),
  );
}

function minutesAllowed(): number {
  try {
    const minutes = Number(parseArgs({ options: { minutes: { type: "string", default: "8" } } }).values.minutes);
    if (minutes >= 1 && minutes <= 1440) return minutes;
  } catch {
    // An unknown flag gets the same answer as a bad value.
  }
  console.error("Usage: check [--minutes N], with N from 1 to 1440. The default is 8.");
  process.exit(2);
}

const deadline = 60 * minutesAllowed() - 10;
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => process.exit(1));

const RUNNER = "dist/server-runner/main.js";
const hasTorch = pythonWithTorch() !== undefined;
const besideTorch = (command: string, ...flags: string[]): Part => ({
  title: `Beside PyTorch: ${command}`,
  args: ["--import", "tsx", "bench/main.ts", command, ...flags, "--only", "shadergrad", "pytorch"],
  share: 0.25,
});
// On a GPU, most of the tests' time goes to compiling shaders, which takes a core each.
const workers = Math.min(8, availableParallelism());
const parts: Part[] = [
  { title: "Adapters", args: [RUNNER, "gpus"], share: 0.1 },
  { title: "Suite", args: [RUNNER, "bench"], share: 0.35 },
  ...(hasTorch ? [besideTorch("training"), besideTorch("matmul", "--repeats", "9")] : []),
  {
    title: "Kernel tests",
    args: [
      "node_modules/vitest/vitest.mjs",
      "run",
      "--mode=full",
      "--project=kernels",
      "--reporter=dot",
      `--maxWorkers=${workers}`,
    ],
    share: 1,
  },
];

const machine = `Node ${process.version} on ${availableParallelism()} cores of ${cpus()[0]?.model}.`;
let report = `# shadergrad on a server\n\n${machine}${hasTorch ? "" : " No Python here has PyTorch."}\n`;
const problems: string[] = [];
writeFileSync(LOG, "");
for (const part of parts) {
  console.error(`\n== ${part.title}`);
  const began = process.uptime();
  const { problem, output } = await runPart(part, part.share * (deadline - began));
  if (problem) problems.push(`"${part.title}" ${problem}.`);
  const text = output.trim().split("\n").slice(-MOST_LINES).join("\n");
  const outcome = `${problem ?? "done"}, ${Math.round(process.uptime() - began)} s`;
  report += `\n## ${part.title} (${outcome})\n\n\`\`\`text\n${text}\n\`\`\`\n`;
  writeFileSync(REPORT, report);
}
report += `\n${problems.join(" ") || "Every part passed."} It took ${Math.round(process.uptime())} s.\n`;
writeFileSync(REPORT, report);
console.log(`\n${report}`);
console.error(`The report is in ${REPORT}, and all the output in ${LOG}.`);
if (problems.length > 0) process.exitCode = 1;
