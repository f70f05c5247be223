// `npm run build`: compiles src/ and server-runner/ into dist/. npm also runs it on `npm ci` and on `npx runner` in
// a checkout, so it leaves a dist/ alone that was built from the same sources.

import { createHash } from "node:crypto";
import { chmodSync, existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT, runPackage } from "./commands.ts";
import { writeDemoText } from "./demo-text.ts";

function hashOfSources(): string {
  const sources = ["src", "server-runner"].flatMap((folder) =>
    readdirSync(join(ROOT, folder), { recursive: true, encoding: "utf8" })
      .filter((name) => name.endsWith(".ts"))
      .map((name) => join(folder, name)),
  );
  const hash = createHash("sha256");
  for (const path of ["package.json", "tsconfig.json", ...sources.sort()]) {
    hash.update(path).update(readFileSync(join(ROOT, path)));
  }
  return hash.digest("hex");
}

writeDemoText();
const hash = hashOfSources();
const stamp = join(ROOT, "dist/.sources-hash");

if (!existsSync(stamp) || readFileSync(stamp, "utf8") !== hash) {
  rmSync(join(ROOT, "dist"), { recursive: true, force: true });
  runPackage("typescript", "tsc", []);
  const { bin }: { bin: Record<string, string> } = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
  for (const path of Object.values(bin)) {
    if (existsSync(join(ROOT, path))) chmodSync(join(ROOT, path), 0o755);
  }
  writeFileSync(stamp, hash);
}
