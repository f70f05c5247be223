// The playground as `npm start` serves it, and as an earlier commit built it.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdtempSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { ROOT, scriptOf } from "../scripts/commands.ts";
import { PLAYGROUND_POLICY, type Site, serveFolder } from "../test/support/static-server.ts";

export async function startDevServer(): Promise<Site> {
  const args = ["--import", "tsx", "scripts/start.ts", "--port", "0"];
  const server = spawn(process.execPath, args, { cwd: ROOT, stdio: ["ignore", "pipe", "inherit"] });
  const exited = once(server, "exit");
  const close = async (): Promise<void> => {
    server.kill();
    await exited;
  };
  for await (const line of createInterface({ input: server.stdout })) {
    const [, url] = /^The playground is at (\S+)/.exec(line) ?? [];
    if (url) return { url, close };
  }
  throw new Error("`npm start` ended without an address.");
}

/** Builds in a temporary worktree, with this tree's packages and generated files, so nothing is downloaded. */
export async function serveCommit(commit: string): Promise<Site> {
  const folder = mkdtempSync(join(tmpdir(), "shadergrad-commit-"));
  const [tree, out] = [join(folder, "tree"), join(folder, "dist")];
  const git = (...args: string[]) => execFileSync("git", args, { cwd: ROOT });
  const remove = (): void => rmSync(folder, { recursive: true, force: true });
  try {
    git("worktree", "add", "--quiet", "--detach", "--", tree, commit);
    try {
      symlinkSync(join(ROOT, "node_modules"), join(tree, "node_modules"), "junction");
      cpSync(join(ROOT, "src/generated"), join(tree, "src/generated"), { recursive: true });
      const build = [scriptOf("vite"), "build", "--outDir", out, "--logLevel", "error"];
      execFileSync(process.execPath, build, { cwd: join(tree, "playground") });
    } finally {
      rmSync(join(tree, "node_modules"), { force: true });
      git("worktree", "remove", "--force", tree);
    }
  } catch (error) {
    remove();
    throw error;
  }
  const { url, close } = await serveFolder(out, PLAYGROUND_POLICY);
  return { url, close: () => close().then(remove) };
}
