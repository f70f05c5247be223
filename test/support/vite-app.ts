// Builds sites with Vite: the playground, or a user's app that has the compiled package in its node_modules.

import { execFile } from "node:child_process";
import {
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  realpathSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { ROOT, scriptOf } from "../../scripts/commands.ts";
import { PLAYGROUND_POLICY, type Site, serveFolder } from "./static-server.ts";

declare global {
  /** In a page of the user's app: all of "shadergrad/browser". */
  var shadergrad: typeof import("../../src/browser/index.ts");
}

export interface BuiltSite extends Site {
  /** Holds the build in dist/. */
  readonly folder: string;
}

export function servePlayground(): Promise<BuiltSite> {
  return buildAndServe(freshFolder(), join(ROOT, "playground"), "playground", PLAYGROUND_POLICY);
}

/** The app has no Vite config. It uses dist/, so `npm run build` comes first. `files` add to its own, or replace them. */
export function serveUserApp(files: Record<string, string> = {}, policy?: string): Promise<BuiltSite> {
  const folder = freshFolder();
  const modules = join(folder, "node_modules");
  for (const part of ["package.json", "dist/src"]) {
    cpSync(join(ROOT, part), join(modules, "shadergrad", part), { recursive: true });
  }
  for (const name of Object.keys(JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8")).dependencies)) {
    mkdirSync(dirname(join(modules, name)), { recursive: true });
    symlinkSync(join(ROOT, "node_modules", name), join(modules, name), "junction");
  }
  writeFileSync(join(folder, "package.json"), '{ "type": "module" }');
  writeFileSync(join(folder, "index.html"), '<!doctype html><script type="module" src="./main.js"></script>');
  writeFileSync(join(folder, "main.js"), 'import * as all from "shadergrad/browser"; globalThis.shadergrad = all;');
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  return buildAndServe(folder, folder, Object.keys(files).length === 0 ? "app" : undefined, policy);
}

function freshFolder(): string {
  return realpathSync(mkdtempSync(join(tmpdir(), "shadergrad-site-")));
}

/** A site with a `name` is built once in a run of the tests. Each file gets a copy, which it may change. */
async function buildAndServe(folder: string, source: string, name?: string, policy?: string): Promise<BuiltSite> {
  const out = join(folder, "dist");
  const shared = name && process.env.SHADERGRAD_TEST_SITES && join(process.env.SHADERGRAD_TEST_SITES, name);
  if (shared && !existsSync(shared)) {
    const own = `${shared}-${process.pid}`;
    await build(source, own);
    try {
      renameSync(own, shared);
    } catch (error) {
      if (!existsSync(shared)) throw error; // Otherwise another file was first.
    }
  }
  if (shared) cpSync(shared, out, { recursive: true });
  else await build(source, out);
  const { url, close } = await serveFolder(out, policy);
  return { url, folder, close: () => close().then(() => rmSync(folder, { recursive: true, force: true })) };
}

/** Vite allows one build of a project at a time, so test files take turns. */
async function build(source: string, out: string): Promise<void> {
  try {
    // In a process of its own, since Vitest's NODE_ENV would make it a development build.
    await promisify(execFile)(process.execPath, [scriptOf("vite"), "build", "--base", "./", "--outDir", out], {
      cwd: source,
      env: { ...process.env, NODE_ENV: "production" },
    });
  } catch (error) {
    if (!String(error).includes("Found another Vite build process")) throw error;
    await sleep(2000);
    await build(source, out);
  }
}
