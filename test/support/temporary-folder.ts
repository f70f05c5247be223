// A fresh folder that is removed when the current test ends.

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished } from "vitest";

export function temporaryFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), "shadergrad test é "));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}
