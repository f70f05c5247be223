// llama.cpp's server on loopback, for one test. scripts/install-llama-cpp.ts installs it.

import { spawn } from "node:child_process";
import { existsSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished } from "vitest";

const SERVER = fileURLToPath(new URL("../../.cache/llama.cpp/bin/llama-server", import.meta.url));
export const hasLlamaCpp: boolean = existsSync(SERVER);

export type Post = <Result>(path: string, body: object) => Promise<Result>;

async function freePort(): Promise<number> {
  const server = createServer();
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
  const { port } = server.address() as AddressInfo;
  await new Promise((resolve) => server.close(resolve));
  return port;
}

/** Its KV cache is in f32, as ours is. */
export async function llamaServer(file: string): Promise<Post> {
  const port = await freePort();
  const flags = `--host 127.0.0.1 --port ${port} -c 256 -np 1 -t 1 -ctk f32 -ctv f32 -fa off -fit off --no-warmup`;
  const child = spawn(SERVER, ["-m", file, ...flags.split(" ")], { stdio: ["ignore", "ignore", "pipe"] });
  onTestFinished(() => void child.kill("SIGKILL"));
  let log = "";
  await new Promise<void>((resolve, reject) => {
    child.stderr.on("data", (text) => {
      log += text;
      if (log.includes("server is listening")) resolve();
    });
    child.on("close", () => reject(new Error(`llama-server ended:\n${log.slice(-1500)}`)));
  });
  return async <Result>(path: string, body: object) => {
    const response = await fetch(`http://127.0.0.1:${port}${path}`, { method: "POST", body: JSON.stringify(body) });
    const result = await response.json();
    expect(response.ok, JSON.stringify(result)).toBe(true);
    return result as Result;
  };
}
