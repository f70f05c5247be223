// `npm start`: serves the playground on loopback. Browsers on Linux mostly keep WebGPU behind a flag, so there it
// also offers to open Chrome with that flag. `npm start -- --port 8000` chooses the port.

import { spawn } from "node:child_process";
import { join } from "node:path";
import { createInterface } from "node:readline/promises";
import { parseArgs } from "node:util";
import { createServer } from "vite";
import { findBrowser } from "../server-runner/devices/browsers.ts";
import { ROOT } from "./commands.ts";
import { writeDecoders } from "./decoders.ts";
import { writeDemoText } from "./demo-text.ts";

async function offerChrome(address: string): Promise<void> {
  console.log("\nOn Linux, most browsers have WebGPU switched off.");
  const browser = findBrowser();
  if (!browser) {
    console.log("If the page says so, install Chrome or Chromium and run `npm start` again.");
    return;
  }
  const args = [
    "--enable-unsafe-webgpu",
    "--enable-features=Vulkan",
    // A Chrome that is already running would ignore the flags, unless this one has a profile of its own.
    `--user-data-dir=${join(ROOT, ".cache/chrome-profile")}`,
    "--no-first-run",
    ...(process.getuid?.() === 0 ? ["--no-sandbox"] : []),
    address,
  ];
  console.log(`This opens one with it on:\n\n  ${[browser, ...args].map(quoteForShell).join(" ")}\n`);

  const canAsk = process.stdin.isTTY && process.stdout.isTTY && (process.env.DISPLAY || process.env.WAYLAND_DISPLAY);
  if (canAsk && (await confirm("Open it now? [Y/n] "))) {
    spawn(browser, args, { detached: true, stdio: "ignore" }).unref();
  }
}

async function confirm(question: string): Promise<boolean> {
  // Without `terminal`, Ctrl+C stays a signal and stops the server.
  const prompt = createInterface({ input: process.stdin, output: process.stdout, terminal: false });
  const answer = await prompt.question(question);
  prompt.close();
  return /^(y|yes)?$/i.test(answer.trim());
}

function quoteForShell(word: string): string {
  return /^[\w/.:=-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

const { port } = parseArgs({ options: { port: { type: "string" } } }).values;
writeDemoText();
await writeDecoders();
const server = await createServer({
  configFile: join(ROOT, "playground/vite.config.ts"),
  server: port ? { port: Number(port), strictPort: true } : {},
});
await server.listen();

const address = server.resolvedUrls?.local[0];
if (!address) throw new Error("Vite started without an address on this machine.");
console.log(`The playground is at ${address} (Ctrl+C stops it)`);
if (process.platform === "linux") await offerChrome(address);
