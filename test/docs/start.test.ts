import { spawn } from "node:child_process";
import { expect, onTestFinished, test } from "vitest";
import { ROOT } from "../../scripts/commands.ts";

test("the script of `npm start` prints an address that serves the playground", async () => {
  const child = spawn(process.execPath, ["--import", "tsx", "scripts/start.ts", "--port", "0"], { cwd: ROOT });
  onTestFinished(() => void child.kill());
  let printed = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (printed += text));
  await expect.poll(() => printed).toContain("The playground is at");
  const page = await fetch(/is at (\S+)/.exec(printed)?.[1] ?? "");
  expect(await page.text()).toContain("main.ts");
});
