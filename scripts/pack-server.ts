// `npm run pack:server`: one archive with all that a bare Linux GPU server needs to check its GPU. It is this checkout,
// cut down, with Node and the libraries that Vulkan wants. So the server runs the very tests and benchmarks that we do.

import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, realpathSync, rmSync, statSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { createCondaEnvironment, isInstalled, ROOT, run } from "./commands.ts";

const MOST_BYTES = 60e6;
const NAME = "shadergrad-server";
const ARCHIVE = join(ROOT, ".cache", `${NAME}.tar.xz`);
const STAGE = join(ROOT, ".cache", NAME);

const PROJECT = ["package.json", "tsconfig.json", "vitest.config.ts", "LICENSE"].concat(
  ["dist", "src", "server-runner", "bench", "test"],
  "scripts/check-server.ts",
);

/** What the runner imports, and what runs the tests and the benchmarks. */
const PACKAGES = ".prod, #vitest, #vitest *, #tsx, #tsx *";

/** The peers, binaries for other systems, and what Vite needs only for pages. */
const LEFT_OUT = /^bench\/node_modules|\/webgpu\/dist\/(?!linux-x64)|musl|\/(lightningcss|terser)[^/]*$|__pycache__/;

/**
 * By conda-forge's packages, which ask for an old glibc. The first is the Vulkan loader. NVIDIA's driver loads the
 * others even with no display, and a container seldom has them.
 */
const LIBRARIES: Record<string, string> = {
  "libvulkan-loader": "libvulkan.so.1",
  libegl: "libEGL.so.1",
  libglvnd: "libGLdispatch.so.0",
  "xorg-libxext": "libXext.so.6",
  "xorg-libx11": "libX11.so.6",
  libxcb: "libxcb.so.1",
  "xorg-libxau": "libXau.so.6",
  "xorg-libxdmcp": "libXdmcp.so.6",
};

function fail(message: string): never {
  console.error(message);
  process.exit(1);
}

function output(command: string, args: string[]): string {
  return execFileSync(command, args, { cwd: ROOT, encoding: "utf8", maxBuffer: 2 ** 28 });
}

function add(from: string, to: string): void {
  const filter = (path: string): boolean => !LEFT_OUT.test(relative(ROOT, path));
  cpSync(from, join(STAGE, to), { recursive: true, dereference: true, filter });
}

function addPackages(): void {
  const found: { location: string }[] = JSON.parse(output("npm", ["query", PACKAGES]));
  for (const { location } of found) if (location) add(join(ROOT, location), location);
}

function addNode(): void {
  const node = realpathSync(process.execPath);
  const places = ["../LICENSE", "../share/doc/nodejs/LICENSE"].map((path) => join(dirname(node), path));
  const licence = places.find(existsSync);
  if (!licence || /lib(node|uv|icu|ssl)/.test(output("ldd", [node]))) {
    fail(`${node} needs libraries of this system, or has no licence beside it. Pack with a Node from nodejs.org.`);
  }
  add(node, "bin/node");
  add(licence, "licences/node/LICENSE");
  run("strip", [join(STAGE, "bin/node")]);
}

function addLibraries(): void {
  const prefix = join(ROOT, ".cache/server-libraries");
  if (!Object.values(LIBRARIES).every((library) => existsSync(join(prefix, "lib", library)))) {
    rmSync(prefix, { recursive: true, force: true });
    if (!createCondaEnvironment(prefix, Object.keys(LIBRARIES))) fail("The Vulkan loader could not be installed.");
  }
  for (const file of readdirSync(join(prefix, "conda-meta")).filter((name) => name.endsWith(".json"))) {
    const record: { name: string; extracted_package_dir: string } = JSON.parse(
      readFileSync(join(prefix, "conda-meta", file), "utf8"),
    );
    const library = LIBRARIES[record.name];
    if (!library) continue;
    const licences = join(record.extracted_package_dir, "info/licenses");
    if (!existsSync(licences)) fail(`${licences} is gone. Delete ${prefix} and pack again.`);
    add(realpathSync(join(prefix, "lib", library)), `lib/${library}`);
    add(licences, `licences/${record.name}`);
  }
}

if (process.platform !== "linux" || process.arch !== "x64")
  fail("Pack on Linux on x64: this Node goes in the archive.");
const missing = ["tar", "xz", "strip", "micromamba"].filter((command) => !isInstalled(command));
if (missing.length > 0) fail(`Packing needs ${missing.join(", ")}.`);

rmSync(STAGE, { recursive: true, force: true });
mkdirSync(STAGE, { recursive: true });
for (const path of PROJECT) add(join(ROOT, path), path);
add(join(ROOT, "scripts/check-server.sh"), "check");
addPackages();
addNode();
addLibraries();
run("tar", ["-cf", ARCHIVE, "-I", "xz -T0", "--owner=0", "--group=0", "-C", dirname(STAGE), NAME]);
rmSync(STAGE, { recursive: true });

const { size } = statSync(ARCHIVE);
console.log(`${relative(process.cwd(), ARCHIVE)}: ${(size / 1e6).toFixed(1)} MB`);
if (size >= MOST_BYTES) fail(`It must be under ${MOST_BYTES / 1e6} MB.`);
console.log(`On the server: tar -xf ${NAME}.tar.xz && ${NAME}/check`);
