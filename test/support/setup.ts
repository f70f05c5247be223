// Runs once, before any test file. Child processes run dist/, which starts three times as fast as the source does
// through tsx, so that must be up to date.

import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const BUILD = fileURLToPath(new URL("../../scripts/build.ts", import.meta.url));

export default function setup(): () => void {
  // The server's archive has the build, but not what makes it.
  if (existsSync(BUILD)) execFileSync(process.execPath, ["--import", "tsx", BUILD], { stdio: "inherit" });
  // Tests that move XDG_CACHE_HOME would otherwise compile every shader again.
  process.env.MESA_SHADER_CACHE_DIR ??= process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache");
  const sites = mkdtempSync(join(tmpdir(), "shadergrad-sites-"));
  process.env.SHADERGRAD_TEST_SITES = sites;
  return () => rmSync(sites, { recursive: true, force: true });
}
