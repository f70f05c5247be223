// Finds the installed browsers of the Chrome family. The tests and `npm start` run one, and the runner borrows two
// files from its folder: SwiftShader, which is a software GPU, and a Vulkan loader.

import { spawnSync } from "node:child_process";
import { existsSync, readdirSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, dirname, join } from "node:path";

const COMMANDS = ["google-chrome", "google-chrome-stable", "chromium", "chromium-browser", "microsoft-edge"];

/** On Linux the command on PATH is usually a shell script, and the browser's own files are in one of these. */
const LINUX_FOLDERS = [
  "/opt/google/chrome",
  "/usr/lib/chromium",
  "/usr/lib/chromium-browser",
  "/usr/lib64/chromium-browser",
  "/snap/chromium/current/usr/lib/chromium-browser",
  "/opt/microsoft/msedge",
];

const PLAYWRIGHT_EXECUTABLES = [
  "chrome-linux64/chrome",
  "chrome-linux-arm64/chrome",
  "chrome-linux/chrome",
  "chrome-mac-arm64/Google Chrome for Testing.app/Contents/MacOS/Google Chrome for Testing",
  "chrome-mac-x64/Google Chrome for Testing.app/Contents/MacOS/Google Chrome for Testing",
  "chrome-win64/chrome.exe",
];

/** The executable of a browser that starts. `CHROME_PATH` is tried first. */
export function findBrowser(): string | undefined {
  // Ubuntu installs a `chromium-browser` that only prints how to get the real one, so existing is not enough.
  // On Windows, --version would open a window.
  return executables().find((path) => process.platform === "win32" || spawnSync(path, ["--version"]).status === 0);
}

/** The folders that may hold a browser's libraries. Starts nothing. */
export function browserFolders(): string[] {
  const besideExecutables = executables().map((path) => dirname(realpathSync(path)));
  return [...new Set([...besideExecutables, ...LINUX_FOLDERS])].filter((folder) => existsSync(folder));
}

function executables(): string[] {
  const searchPath = (process.env.PATH ?? "").split(delimiter).filter(Boolean);
  const onPath = COMMANDS.flatMap((command) => searchPath.map((folder) => join(folder, command)));
  const all = [process.env.CHROME_PATH ?? "", ...onPath, ...applications(), ...playwrightDownloads()];
  return all.filter((path) => existsSync(path));
}

function applications(): string[] {
  if (process.platform === "darwin") {
    return ["Google Chrome", "Chromium", "Microsoft Edge"].flatMap((name) =>
      ["/", homedir()].map((root) => join(root, "Applications", `${name}.app`, "Contents/MacOS", name)),
    );
  }
  const roots = ["PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA"].flatMap((name) => process.env[name] ?? []);
  return ["Google/Chrome/Application/chrome.exe", "Microsoft/Edge/Application/msedge.exe"].flatMap((path) =>
    roots.map((root) => join(root, path)),
  );
}

/** Newest first. Playwright is not a dependency of the runner, so it cannot be asked. */
function playwrightDownloads(): string[] {
  const root = process.env.PLAYWRIGHT_BROWSERS_PATH || join(userCacheFolder(), "ms-playwright");
  if (!existsSync(root)) return [];
  return readdirSync(root)
    .filter((name) => /^chromium-\d+$/.test(name))
    .sort((a, b) => b.localeCompare(a, "en", { numeric: true }))
    .flatMap((name) => PLAYWRIGHT_EXECUTABLES.map((path) => join(root, name, path)));
}

function userCacheFolder(): string {
  if (process.platform === "darwin") return join(homedir(), "Library/Caches");
  if (process.platform === "win32") return process.env.LOCALAPPDATA ?? join(homedir(), "AppData/Local");
  return process.env.XDG_CACHE_HOME || join(homedir(), ".cache");
}
