import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, constants, openSync } from "node:fs";
import koffi from "koffi";
import { expect, test } from "vitest";

test.runIf(process.platform === "linux")("a closed terminal changes no exit code", async () => {
  const libc = koffi.load(null);
  const flags = constants.O_RDWR | constants.O_NOCTTY;
  const window = openSync("/dev/ptmx", flags);
  libc.func("int unlockpt(int)")(window);
  const terminal = openSync(libc.func("const char *ptsname(int)")(window), flags);
  const program = `
    const { print, tell, watchOutput } = await import("./dist/server-runner/cli/terminal.js");
    watchOutput();
    process.once("message", () => [print("a result"), tell("progress"), (process.exitCode = 143)]);
    process.send(process.stdout.isTTY);`;
  const child = spawn(process.execPath, ["--input-type=module", "-e", program], {
    stdio: [terminal, terminal, terminal, "ipc"],
  });
  expect((await once(child, "message"))[0]).toBe(true);
  for (const descriptor of [terminal, window]) closeSync(descriptor);
  child.send("The terminal has closed.");
  expect(await once(child, "exit")).toEqual([143, null]);
});
